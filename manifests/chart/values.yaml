image:
  # No image is published. Build and push your own, as docs/install.md shows.
  repository: lastcall
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# The config file, for agent and controller. Both pick up a change without a restart.
config:
  # logind's own limit is 5s. null leaves it alone.
  shutdownDelay: 90s

# text or json
logFormat: text

agent:
  # Opened on every node's own network.
  port: 19730
  # auto, azure, aws, gce or none. Empty means auto, but azure if imdsUrl is set.
  cloud: ""
  # Empty means the clouds' own address.
  imdsUrl: ""
  # Log what a notice would do, and change nothing.
  dryRun: false
  # Keep checking permissions, admission and the controller while idle. See docs/doctor.md.
  recheckCluster: false
  # An idle agent exits at once. A draining one finishes first, and Azure's notices run to 15 minutes.
  terminationGracePeriodSeconds: 960
  maxUnavailable: 10%
  # Mount logind's drop-in directories, for shutdownDelay and for naming the file that sets the limit.
  mountLogindConfig: true
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          # A virtual node is not a VM.
          - matchExpressions:
              - {key: type, operator: NotIn, values: [virtual-kubelet]}
  # No CPU limit: a throttled agent is a late one.
  resources:
    # docs/performance.md has the figures. The CPU request is its weight on a busy node.
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}
  securityContext:
    # Without polkit, logind gives its lock to root alone.
    runAsUser: 0
    runAsGroup: 0
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
    # On Ubuntu, the runtime's default profile shuts a container out of D-Bus.
    appArmorProfile: {type: Unconfined}
  podLabels: {}
  podAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []

# A second DaemonSet, of HostProcess pods, for Windows nodes. It takes the rest of its values from `agent`.
windows:
  enabled: false
  # Empty means the repository of `image`, and its tag with -windows added. A digest replaces the tag.
  image: {repository: "", tag: "", digest: ""}
  # Install a service on each node that holds shutdowns for the agent. An uninstall leaves it there.
  holdShutdowns: false
  nodeSelector:
    kubernetes.io/os: windows
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 256Mi}

controller:
  # Without it nothing leaves a load balancer, no pod is replaced first, and agents wait for no ack.
  enabled: true
  replicas: 2
  port: 19731
  # Empty means Azure's own address. Only a managed identity uses it.
  imdsUrl: ""
  # The client id of an identity federated with the ServiceAccount lastcall-controller.
  # Needed only for config.loadBalancer.mode: adminState, and for config.recovery.mode: fence.
  workloadIdentity:
    clientId: ""
    tenantId: ""
  # For a managed identity where pods are cut off from IMDS.
  hostNetwork: false
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
              - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
              - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
              - {key: cloud.google.com/gke-spot, operator: DoesNotExist}
  resources:
    # Enough for about 3,000 Nodes while idle. It grows with Nodes, Services and drains: see docs/performance.md.
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  podLabels: {}
  podAnnotations: {}
  # For AZURE_* variables, and for Secrets that hold webhook URLs.
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []

# Placeholder pods, which keep room free for the replacements that a drain starts. Any workload preempts them.
spareRoom:
  replicas: 0
  # What each one keeps free. Make it as large as the largest pod that must find room.
  size: {cpu: "1", memory: 1Gi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}

admissionPolicy:
  # Confines each agent to its own Node and pods, and the controller to releasing pods from their ReplicaSets.
  enabled: true
  # Node labels that agents may set, besides those in config. List any that VM tags add.
  extraLabels: []

uninstallHook:
  # Lets drains finish, then removes every mark and Down, before Helm deletes anything.
  enabled: true
  # How long drains get to finish. Keep it a minute under helm's --timeout, which is 5m.
  wait: 4m

monitoring:
  # The first two need the Prometheus Operator, which may choose its objects by label.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    # Names of alerts to leave out.
    without: []
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# Render the Namespace, with its Pod Security labels. For `helm template`: `helm install` needs
# the namespace first.
createNamespace: false
