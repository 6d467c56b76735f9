{{- if .Values.admissionPolicy.enabled }}
{{- $draining := "cloudprovider.azure.microsoft.com/draining" }}
{{- $config := .Values.config | default dict }}
{{- $labels := concat (list $draining "topology.scs.community/host-id") .Values.admissionPolicy.extraLabels }}
{{- if eq (dig "mode" "none" ($config.loadBalancer | default dict) | toString) "excludeLabel" }}
  {{- $labels = append $labels "node.kubernetes.io/exclude-from-external-load-balancers" }}
{{- end }}
{{- range append ($config.nodeGroups | default list) $config }}
  {{- $labels = concat $labels (keys (.extraLabels | default dict)) }}
{{- end }}
# RBAC cannot say "its own node". This does, from the node's name in the agent's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall-agent
  labels:
    {{- include "lastcall.labels" "agent" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [nodes, nodes/status, pods, pods/status, pods/eviction, events]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:lastcall-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: target
      expression: "request.resource.resource + (request.?subResource.orValue('') == '' ? '' : '/' + request.subResource)"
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
    - name: ownLabels
      expression: {{ $labels | uniq | sortAlpha | toJson | squote }}
    - name: ownAnnotations
      expression: "['lastcall/notice', 'lastcall/events', 'lastcall/host-moved']"
    - name: conditions
      expression: variables.new.status.?conditions.orValue([])
    - name: oldConditions
      expression: variables.old.status.?conditions.orValue([])
    - name: ownConditions
      expression: "['DisruptionTarget', 'Ready', 'lastcall/serving']"
  validations:
    - message: a lastcall agent needs a token that is bound to its pod
      expression: variables.node != ''
    - message: a lastcall agent may change only its own Node, and not its status
      expression: >-
        request.resource.resource != 'nodes' ||
        variables.target == 'nodes' && request.operation == 'UPDATE' && request.name == variables.node
    - message: a lastcall agent may write no annotation but its own; the ack is the controller's, and so are the holds
      expression: >-
        variables.target != 'nodes' ||
        variables.annotations.all(k, k in variables.ownAnnotations || variables.oldAnnotations[?k] == variables.annotations[?k]) &&
        variables.oldAnnotations.all(k, k in variables.ownAnnotations || k in variables.annotations)
    - message: a lastcall agent may set only its own labels; list others in the chart's admissionPolicy.extraLabels
      expression: >-
        variables.target != 'nodes' ||
        variables.labels.all(k, k in variables.ownLabels || variables.oldLabels[?k] == variables.labels[?k])
    # An upgrade may drop a label from the config while a drain has it on the Node.
    - message: a lastcall agent may remove only the labels that it added
      expression: >-
        variables.target != 'nodes' ||
        variables.oldLabels.all(k, k in variables.ownLabels || k in variables.labels ||
          (k.startsWith('node.kubernetes.io/') || !k.matches('(^|[.])(kubernetes|k8s)[.]io/')) &&
          variables.oldAnnotations[?'lastcall/notice'].orValue('').contains('"' + k + '":'))
    - message: a lastcall agent may add or remove only its own NoSchedule taint
      expression: >-
        variables.target != 'nodes' ||
        variables.new.spec.?taints.orValue([]).filter(t, t.key != '{{ $draining }}' || t.effect != 'NoSchedule') ==
        variables.old.spec.?taints.orValue([]).filter(t, t.key != '{{ $draining }}' || t.effect != 'NoSchedule')
    - message: a lastcall agent may change nothing in a Node's spec but the cordon and its taint
      expression: >-
        variables.target != 'nodes' ||
        ['providerID', 'podCIDR', 'podCIDRs', 'externalID', 'configSource'].all(k, variables.new.spec[?k] == variables.old.spec[?k])
    - message: a lastcall agent may change no owner or finalizer
      expression: >-
        request.operation != 'UPDATE' ||
        ['ownerReferences', 'finalizers'].all(k, variables.new.metadata[?k] == variables.old.metadata[?k])
    # An Eviction does not name a node, so no policy can confine it.
    - message: a lastcall agent may change only the pods on its own node
      expression: >-
        !(variables.target in ['pods', 'pods/status']) ||
        variables.old.spec.?nodeName.orValue('') == variables.node
    - message: a lastcall agent may change nothing in a pod but the DisruptionTarget, Ready and lastcall/serving conditions
      expression: >-
        variables.target != 'pods/status' ||
        variables.labels == variables.oldLabels && variables.annotations == variables.oldAnnotations &&
        variables.new.status.all(k, k == 'conditions' || variables.new.status[?k] == variables.old.status[?k]) &&
        variables.old.status.all(k, k in variables.new.status) &&
        variables.conditions.filter(c, !(c.type in variables.ownConditions)) ==
        variables.oldConditions.filter(c, !(c.type in variables.ownConditions))
    - message: a lastcall agent may make a pod Ready only if it has withdrawn the pod and its containers are ready
      expression: >-
        variables.target != 'pods/status' ||
        !variables.conditions.exists(c, c.type == 'Ready' && c.status == 'True' && !(c in variables.oldConditions)) ||
        variables.oldConditions.exists(c, c.type == 'Ready' && c.?reason.orValue('') == 'WithdrawnByLastcall') &&
        variables.oldConditions.exists(c, c.type == 'ContainersReady' && c.status == 'True')
    # The controller acts on PreemptScheduled Events about Nodes.
    - message: a lastcall agent may record Events only about pods and its own Node
      expression: >-
        variables.target != 'events' || variables.new.involvedObject.kind == 'Pod' ||
        variables.new.involvedObject.kind == 'Node' && variables.new.involvedObject.name == variables.node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lastcall-agent
  labels:
    {{- include "lastcall.labels" "agent" | nindent 4 }}
spec:
  policyName: lastcall-agent
  validationActions: [Deny]
{{- end }}
