# Written by scripts/manifests from the chart. Change the chart, not this file.
---
apiVersion: v1
kind: Namespace
metadata:
  name: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    # The agent needs the host's network and its D-Bus socket.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lastcall-controller
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: lastcall
      app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lastcall-agent
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: agent
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lastcall-controller
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: config
data:
  config.yaml: |
    shutdownDelay: 90s
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-0
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-1
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-2
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-3
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-4
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-5
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-6
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-7
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-8
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-9
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-10
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-11
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-12
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-13
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-14
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: lastcall-history-15
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: history
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastcall-agent
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: agent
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
kind: ClusterRole
metadata:
  name: lastcall-controller
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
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
  name: lastcall-agent
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lastcall-agent}
subjects:
  - {kind: ServiceAccount, name: lastcall-agent, namespace: lastcall}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall-controller
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lastcall-controller}
subjects:
  - {kind: ServiceAccount, name: lastcall-controller, namespace: lastcall}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall-agent
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: agent
rules:
  # To tell whether a controller is alive.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [lastcall-controller]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: lastcall-controller
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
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
      - lastcall-history-0
      - lastcall-history-1
      - lastcall-history-2
      - lastcall-history-3
      - lastcall-history-4
      - lastcall-history-5
      - lastcall-history-6
      - lastcall-history-7
      - lastcall-history-8
      - lastcall-history-9
      - lastcall-history-10
      - lastcall-history-11
      - lastcall-history-12
      - lastcall-history-13
      - lastcall-history-14
      - lastcall-history-15
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lastcall-agent
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall-agent}
subjects:
  - {kind: ServiceAccount, name: lastcall-agent, namespace: lastcall}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: lastcall-controller
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lastcall-controller}
subjects:
  - {kind: ServiceAccount, name: lastcall-controller, namespace: lastcall}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lastcall-agent
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lastcall
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    # No surge: a node has one port and one drain.
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lastcall
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: lastcall-agent
      # AKS can cut other pods off from IMDS.
      hostNetwork: true
      dnsPolicy: Default
      terminationGracePeriodSeconds: 960
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      containers:
        - name: agent
          image: "lastcall:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [agent]
          env:
            - name: DBUS_SYSTEM_BUS_ADDRESS
              value: unix:path=/run/dbus/system_bus_socket
            - name: LASTCALL_HOST_ROOT
              value: /host
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: LASTCALL_CONFIG
              value: /etc/lastcall/config.yaml
            - name: LASTCALL_ON_BAD_CONFIG
              value: continue
            - name: LASTCALL_LISTEN
              value: "0.0.0.0:19730"
            - name: LASTCALL_LOG_FORMAT
              value: text
          ports:
            - {name: http, containerPort: 19730}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: http, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: http, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
            # A stuck agent has no drain to finish.
            terminationGracePeriodSeconds: 30
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            appArmorProfile:
              type: Unconfined
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 0
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/lastcall, readOnly: true}
            - {name: dbus, mountPath: /run/dbus, readOnly: true}
            - {name: cgroup, mountPath: /host/sys/fs/cgroup, readOnly: true}
            - {name: logind-run, mountPath: /host/run/systemd/logind.conf.d}
            - {name: logind-etc, mountPath: /host/etc/systemd/logind.conf.d, readOnly: true}
            - {name: systemd-lib, mountPath: /host/usr/lib/systemd, readOnly: true}
      volumes:
        - name: config
          configMap: {name: lastcall}
        # The directory, since a restarted bus makes a new socket.
        - name: dbus
          hostPath: {path: /run/dbus, type: DirectoryOrCreate}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: logind-run
          hostPath: {path: /run/systemd/logind.conf.d, type: DirectoryOrCreate}
        # Not all of /etc/systemd, where units may hold secrets.
        - name: logind-etc
          hostPath: {path: /etc/systemd/logind.conf.d, type: DirectoryOrCreate}
        # The parent, since logind.conf.d may be missing and /usr read-only.
        - name: systemd-lib
          hostPath: {path: /usr/lib/systemd, type: DirectoryOrCreate}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lastcall-controller
  namespace: lastcall
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: lastcall
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lastcall
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: lastcall-controller
      # On different nodes wherever there are two, and in different zones where that can be done.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          maxSkew: 1
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: lastcall
              app.kubernetes.io/component: controller
        - topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          maxSkew: 1
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: lastcall
              app.kubernetes.io/component: controller
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: kubernetes.azure.com/scalesetpriority
        operator: Exists
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: kubernetes.azure.com/scalesetpriority
                operator: NotIn
                values:
                - spot
              - key: karpenter.sh/capacity-type
                operator: NotIn
                values:
                - spot
              - key: eks.amazonaws.com/capacityType
                operator: NotIn
                values:
                - SPOT
              - key: cloud.google.com/gke-spot
                operator: DoesNotExist
            weight: 100
      volumes:
        - name: config
          configMap: {name: lastcall}
      containers:
        - name: controller
          args: [controller, --namespace, "lastcall"]
          image: "lastcall:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: LASTCALL_CONFIG
              value: /etc/lastcall/config.yaml
            - name: LASTCALL_ON_BAD_CONFIG
              value: continue
            - name: LASTCALL_LISTEN
              value: "0.0.0.0:19731"
            - name: LASTCALL_LOG_FORMAT
              value: text
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 65532
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/lastcall, readOnly: true}
          ports:
            - {name: http, containerPort: 19731}
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {port: http, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
---
# RBAC cannot say "its own node". This does, from the node's name in the agent's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall-agent
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: agent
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
      expression: request.userInfo.username == 'system:serviceaccount:lastcall:lastcall-agent'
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
      expression: '["cloudprovider.azure.microsoft.com/draining","topology.scs.community/host-id"]'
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
        variables.new.spec.?taints.orValue([]).filter(t, t.key != 'cloudprovider.azure.microsoft.com/draining' || t.effect != 'NoSchedule') ==
        variables.old.spec.?taints.orValue([]).filter(t, t.key != 'cloudprovider.azure.microsoft.com/draining' || t.effect != 'NoSchedule')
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
# The right to patch a Node's status is also the right to make it NotReady, or to change its addresses.
# This leaves the controller and the uninstall hook only the standard conditions about maintenance and drains.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall-node-conditions
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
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
          'system:serviceaccount:lastcall:lastcall-controller',
          'system:serviceaccount:lastcall:lastcall-uninstall']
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
      expression: "false"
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
# The right to patch a pod is also the right to change its image, or to hand it to the garbage collector.
# This leaves the controller and the uninstall hook only what it takes to release a pod from its ReplicaSet.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lastcall-pods
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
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
          'system:serviceaccount:lastcall:lastcall-controller',
          'system:serviceaccount:lastcall:lastcall-uninstall']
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
    - name: mayDelete
      expression: variables.wasReleased
  validations:
    - message: the lastcall controller may delete only a pod that it has released from its ReplicaSet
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
  name: lastcall-agent
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: agent
spec:
  policyName: lastcall-agent
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lastcall-node-conditions
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
spec:
  policyName: lastcall-node-conditions
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lastcall-pods
  labels:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/component: controller
spec:
  policyName: lastcall-pods
  validationActions: [Deny]
