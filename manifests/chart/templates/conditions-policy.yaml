{{- if .Values.admissionPolicy.enabled }}
# The right to patch a Node's status is also the right to make it NotReady, or to change its addresses.
# This leaves the controller and the uninstall hook only the standard conditions about maintenance and drains.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall-node-conditions
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes/status]
  matchConditions:
    - name: from-the-controller-or-the-uninstall-hook
      expression: >-
        request.userInfo.username in [
          'system:serviceaccount:{{ .Release.Namespace }}:lastcall-controller',
          'system:serviceaccount:{{ .Release.Namespace }}:lastcall-uninstall']
  variables:
    - name: new
      expression: dyn(object).status
    - name: old
      expression: dyn(oldObject).status
    - name: own
      expression: >-
        ['MaintenancePlanned', 'MaintenanceInProgress', 'DrainInProgress', 'Drained', 'GracefulNodeShutdownInProgress']
    # A fence also writes Ready and volumesInUse, and the policy lastcall-fence judges those.
    - name: fences
      expression: {{ if include "lastcall.fences" . }}request.userInfo.username.endsWith(':lastcall-controller'){{ else }}"false"{{ end }}
    - name: free
      expression: "variables.fences ? ['conditions', 'volumesInUse'] : ['conditions']"
    - name: others
      expression: >-
        variables.new.?conditions.orValue([]).filter(c, !(c.type in variables.own || variables.fences && c.type == 'Ready'))
    - name: oldOthers
      expression: >-
        variables.old.?conditions.orValue([]).filter(c, !(c.type in variables.own || variables.fences && c.type == 'Ready'))
  validations:
    - message: the lastcall controller may change nothing in a Node's status but its conditions
      expression: >-
        variables.new.all(k, k in variables.free || variables.old[?k] == variables.new[?k]) &&
        variables.old.all(k, k in variables.free || k in variables.new)
    - message: the lastcall controller may write only the Node conditions about maintenance and drains
      expression: variables.others == variables.oldOthers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lastcall-node-conditions
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
spec:
  policyName: lastcall-node-conditions
  validationActions: [Deny]
{{- end }}
