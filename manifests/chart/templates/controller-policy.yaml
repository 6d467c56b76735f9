{{- if .Values.admissionPolicy.enabled }}
# The right to patch a pod is also the right to change its image, or to hand it to the garbage collector.
# This leaves the controller and the uninstall hook only what it takes to release a pod from its ReplicaSet.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall-pods
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE, DELETE]
        resources: [pods]
  matchConditions:
    - name: from-the-controller-or-the-uninstall-hook
      expression: >-
        request.userInfo.username in [
          'system:serviceaccount:{{ .Release.Namespace }}:lastcall-controller',
          'system:serviceaccount:{{ .Release.Namespace }}:lastcall-uninstall']
  variables:
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    - name: labels
      expression: variables.new.metadata.?labels.orValue({})
    - name: oldLabels
      expression: variables.old.metadata.?labels.orValue({})
    - name: annotations
      expression: variables.new.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: variables.old.metadata.?annotations.orValue({})
    - name: owners
      expression: variables.new.metadata.?ownerReferences.orValue([])
    - name: oldOwners
      expression: variables.old.metadata.?ownerReferences.orValue([])
    - name: ownAnnotations
      expression: "['lastcall/released', 'lastcall/reason', 'lastcall/deadline']"
    - name: wasReleased
      expression: >-
        'lastcall/released' in variables.oldAnnotations &&
        variables.oldOwners.exists(o, o.kind == 'ReplicaSet' && !o.?controller.orValue(false))
    # Each reason for a delete is a variable of its own, and is listed here.
    {{- if include "lastcall.fences" . }}
    - name: wasFenced
      expression: >-
        variables.old.status.?conditions.orValue([]).exists(c,
          c.type == 'Ready' && c.status == 'False' && c.?reason.orValue('') == 'NodeFenced')
    {{- end }}
    - name: mayDelete
      expression: variables.wasReleased{{ if include "lastcall.fences" . }} || variables.wasFenced{{ end }}
  validations:
    - message: the lastcall controller may delete only a pod that it has released from its ReplicaSet{{ if include "lastcall.fences" . }}, or marked in a fence{{ end }}
      expression: request.operation != 'DELETE' || variables.mayDelete
    - message: the lastcall controller may change nothing in a pod's spec, and no finalizer
      expression: >-
        request.operation != 'UPDATE' ||
        variables.new.spec == variables.old.spec &&
        ['finalizers', 'generateName'].all(k, variables.new.metadata[?k] == variables.old.metadata[?k])
    - message: the lastcall controller may write no annotation of a pod but its own
      expression: >-
        request.operation != 'UPDATE' ||
        variables.annotations.all(k, k in variables.ownAnnotations || variables.oldAnnotations[?k] == variables.annotations[?k]) &&
        variables.oldAnnotations.all(k, k in variables.ownAnnotations || k in variables.annotations)
    - message: the lastcall controller may only remove the label pod-template-hash, or put back that of the pod's ReplicaSet
      expression: >-
        request.operation != 'UPDATE' ||
        variables.oldLabels.all(k, k in variables.labels ||
          k == 'pod-template-hash' && variables.oldOwners.exists(o, o.kind == 'ReplicaSet')) &&
        variables.labels.all(k, variables.oldLabels[?k] == variables.labels[?k] ||
          k == 'pod-template-hash' && !(k in variables.oldLabels) &&
          variables.oldOwners.exists(o, o.kind == 'ReplicaSet' && o.name.endsWith('-' + variables.labels[k])))
    - message: the lastcall controller may change no owner of a pod, except whether its ReplicaSet controls it
      expression: >-
        request.operation != 'UPDATE' ||
        variables.owners.map(o, o.uid) == variables.oldOwners.map(o, o.uid) &&
        variables.owners.all(n, variables.oldOwners.exists(o, n == o || o.kind == 'ReplicaSet' &&
          ['apiVersion', 'kind', 'name', 'uid', 'blockOwnerDeletion'].all(k, n[?k] == o[?k])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lastcall-pods
  labels:
    {{- include "lastcall.labels" "controller" | nindent 4 }}
spec:
  policyName: lastcall-pods
  validationActions: [Deny]
{{- end }}
