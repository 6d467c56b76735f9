{{- if contains "gke" .Capabilities.KubeVersion.Version }}
# GKE admits pods of the system priority classes only to a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: lastcall-critical-pods
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "agent" | nindent 4 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
