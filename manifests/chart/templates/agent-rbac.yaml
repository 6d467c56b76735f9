apiVersion: v1
kind: ServiceAccount
metadata:
  name: lastcall-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "agent" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall-agent
  labels:
    {{- include "lastcall.labels" "agent" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Deleting is for a pod whose budget still refuses at the deadline.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To set DisruptionTarget before such a delete, and to withdraw a pod from its endpoints.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To know which pods wait for the load balancer.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  # To pace evictions that share a budget.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # To know which disks to wait for.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall-agent
  labels:
    {{- include "lastcall.labels" "agent" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lastcall-agent}
subjects:
  - {kind: ServiceAccount, name: lastcall-agent, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "agent" | nindent 4 }}
rules:
  # To tell whether a controller is alive.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lastcall-controller]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lastcall-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "agent" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall-agent}
subjects:
  - {kind: ServiceAccount, name: lastcall-agent, namespace: {{ .Release.Namespace }}}
