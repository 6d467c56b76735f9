{{- define "lastcall.hook" -}}
helm.sh/hook: pre-delete
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.uninstallHook.enabled }}
{{- /* The Azure identity is federated with the controller's account, so the hook borrows that. */}}
{{- $account := ternary "lastcall-controller" "lastcall-uninstall" .Values.controller.enabled }}
{{- if not .Values.controller.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lastcall-uninstall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "uninstall" | nindent 4 }}
  annotations:
    {{- include "lastcall.hook" -1 | nindent 4 }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall-uninstall
  labels:
    {{- include "lastcall.labels" "uninstall" | nindent 4 }}
  annotations:
    {{- include "lastcall.hook" -1 | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # To wait for lastcall's own pods, and to put back or remove released ones.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall-uninstall
  labels:
    {{- include "lastcall.labels" "uninstall" | nindent 4 }}
  annotations:
    {{- include "lastcall.hook" -1 | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lastcall-uninstall}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall-uninstall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "uninstall" | nindent 4 }}
  annotations:
    {{- include "lastcall.hook" -1 | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    resourceNames: [lastcall-agent, lastcall-agent-windows, lastcall-controller]
    verbs: [delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lastcall-controller]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lastcall-uninstall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "uninstall" | nindent 4 }}
  annotations:
    {{- include "lastcall.hook" -1 | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall-uninstall}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: lastcall-uninstall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lastcall.labels" "uninstall" | nindent 4 }}
  annotations:
    {{- include "lastcall.hook" 0 | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- include "lastcall.controllerPodLabels" (list . "uninstall") | nindent 8 }}
      {{- with .Values.controller.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $account }}
      restartPolicy: Never
      {{- $root := deepCopy (dict "Values" .Values) }}
      {{- /* Every node may be draining, and that is when the hook matters most. */}}
      {{- $cordon := dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" }}
      {{- $taint := dict "key" "cloudprovider.azure.microsoft.com/draining" "operator" "Exists" }}
      {{- $_ := set $root.Values.controller "tolerations" (concat (.Values.controller.tolerations | default list) (list $cordon $taint)) }}
      {{- $unmarked := dict "matchExpressions" (list (dict "key" $taint.key "operator" "DoesNotExist")) }}
      {{- $preferred := list (dict "weight" 100 "preference" $unmarked) }}
      {{- $affinity := dict "nodeAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $preferred) }}
      {{- $_ := set $root.Values.controller "affinity" (merge $affinity ($root.Values.controller.affinity | default dict)) }}
      {{- include "lastcall.controllerPod" $root | nindent 6 }}
      containers:
        - name: uninstall
          args: [restore, --all, --uninstall, --namespace, {{ quote .Release.Namespace }}, --wait, {{ .Values.uninstallHook.wait }}]
          {{- include "lastcall.controllerContainer" . | nindent 10 }}
{{- end }}
