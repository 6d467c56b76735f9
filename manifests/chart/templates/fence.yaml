{{- if include "lastcall.fences" . }}
# The controller has these rights only with recovery.mode: fence.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall-fence
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
rules:
  # To mark a dead node and its pods as not ready.
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall-fence
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lastcall-fence}
subjects:
  - {kind: ServiceAccount, name: lastcall-controller, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall-fence
  namespace: kube-node-lease
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
rules:
  # To see each node's heartbeats.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lastcall-fence
  namespace: kube-node-lease
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall-fence}
subjects:
  - {kind: ServiceAccount, name: lastcall-controller, namespace: {{ .Release.Namespace }}}
{{- if .Values.admissionPolicy.enabled }}
---
# The right to patch a status is also the right to change labels and addresses, and so to redirect traffic.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall-fence
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes/status, pods/status]
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:lastcall-controller'
  variables:
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    - name: isPod
      expression: request.resource.resource == 'pods'
    - name: conditions
      expression: variables.new.status.?conditions.orValue([])
    - name: oldConditions
      expression: variables.old.status.?conditions.orValue([])
    - name: changed
      expression: variables.conditions.filter(c, !(c in variables.oldConditions))
  validations:
    - message: the lastcall controller may change nothing in a status but conditions, and empty volumesInUse
      expression: >-
        variables.new.status.all(k, k == 'conditions' || variables.new.status[?k] == variables.old.status[?k]) &&
        variables.old.status.all(k, k in ['conditions', 'volumesInUse'] || k in variables.new.status) &&
        ['labels', 'ownerReferences', 'finalizers'].all(k, variables.new.metadata[?k] == variables.old.metadata[?k])
    - message: the lastcall controller may only mark a pod as not ready and disrupted
      expression: >-
        !variables.isPod ||
        variables.new.metadata.?annotations == variables.old.metadata.?annotations &&
        variables.oldConditions.all(o, variables.conditions.exists(c, c.type == o.type)) &&
        variables.changed.all(c, c.?reason.orValue('') == 'NodeFenced' &&
          (c.type == 'Ready' && c.status == 'False' || c.type == 'DisruptionTarget' && c.status == 'True'))
    - message: the lastcall controller may change a Node's readiness or its volumes only to fence it
      expression: >-
        variables.isPod ||
        variables.conditions.filter(c, c.type == 'Ready') == variables.oldConditions.filter(c, c.type == 'Ready') &&
        variables.new.status[?'volumesInUse'] == variables.old.status[?'volumesInUse'] ||
        'lastcall/fence' in variables.new.metadata.?annotations.orValue({}) &&
        variables.conditions.exists(c, c.type == 'Ready' && c.status == 'False')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lastcall-fence
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
spec:
  policyName: lastcall-fence
  validationActions: [Deny]
{{- end }}
{{- end }}
