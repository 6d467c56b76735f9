{{- if .Values.controller.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lastcall-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
  {{- with .Values.controller.workloadIdentity }}
  {{- if .clientId }}
  annotations:
    azure.workload.identity/client-id: {{ quote .clientId }}
    {{- with .tenantId }}
    azure.workload.identity/tenant-id: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall-controller
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # For the standard conditions, such as Drained. The admission policy allows no more.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # To release a pod from its ReplicaSet, put it back or remove it. The admission policy allows no more.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  # To know which pods may run twice, and which must wait for a replacement.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [get, list, watch]
  # Watched for PreemptScheduled, and recorded about Nodes and pods.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create]
  # To keep the last backend of a Local Service.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall-controller
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lastcall-controller}
subjects:
  - {kind: ServiceAccount, name: lastcall-controller, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lastcall-controller]
    verbs: [get, update]
  # By name and with no create, since the config beside them runs commands as root on every node.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      {{- range until 16 }}
      - lastcall-history-{{ . }}
      {{- end }}
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lastcall-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall-controller}
subjects:
  - {kind: ServiceAccount, name: lastcall-controller, namespace: {{ .Release.Namespace }}}
{{- end }}
