{{- $values := .Values.spareRoom | default dict }}
{{- if $values.replicas }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: lastcall-spare-room
  labels:
    {{- include "lastcall.labels" "spare-room" | nindent 4 }}
description: Placeholder pods, which give up their room to any workload.
# This is the lowest priority for which the cluster autoscaler still adds a node.
value: -10
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lastcall-spare-room
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "spare-room" | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- include "lastcall.labels" "spare-room" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lastcall.labels" "spare-room" | nindent 8 }}
    spec:
      priorityClassName: lastcall-spare-room
      # The pod that preempts a placeholder is not scheduled until the placeholder has gone.
      terminationGracePeriodSeconds: 0
      automountServiceAccountToken: false
      # Room on the node that is being evicted is of no use, so it is kept on several.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          maxSkew: 1
          labelSelector:
            matchLabels:
              {{- include "lastcall.labels" "spare-room" | nindent 14 }}
      {{- include "lastcall.placement" (list . $values) | nindent 6 }}
      containers:
        - name: placeholder
          args: [pause]
          {{- include "lastcall.image" . | nindent 10 }}
          # A quota may demand limits, and an extended resource such as a GPU always does.
          resources:
            {{- toYaml (dict "requests" $values.size "limits" $values.size) | nindent 12 }}
          securityContext:
            {{- toYaml .Values.controller.securityContext | nindent 12 }}
{{- end }}
