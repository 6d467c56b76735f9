{{- /* The controller keeps its records here. There is no `data`, so that an upgrade leaves them alone. */}}
{{- if .Values.controller.enabled }}
{{- range until 16 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-{{ . }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "history" | nindent 4 }}
{{- end }}
{{- end }}
