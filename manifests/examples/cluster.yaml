# A made-up cluster, cut down to the fields that `lastcall plan` and `lastcall check` read.
# Save your own with: kubectl get nodes,pods,pdb,services,endpointslices,deployments,quota -A -o yaml
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: spot-0
      labels:
        kubernetes.azure.com/scalesetpriority: spot
        topology.kubernetes.io/region: westeurope
        topology.kubernetes.io/zone: westeurope-1
    status:
      allocatable: {cpu: "4"}
      conditions: [{type: Ready, status: "True"}]
  - apiVersion: v1
    kind: Node
    metadata:
      name: regular-0
      labels:
        topology.kubernetes.io/region: westeurope
        topology.kubernetes.io/zone: westeurope-2
    status:
      allocatable: {cpu: "4"}
      conditions: [{type: Ready, status: "True"}]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, namespace: shop}
    spec: {replicas: 2, selector: {matchLabels: {app: web}}}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-1
      namespace: shop
      labels: {app: web, pod-template-hash: 5d9c}
      ownerReferences: [{kind: ReplicaSet, name: web-5d9c, controller: true}]
    spec: {nodeName: spot-0, terminationGracePeriodSeconds: 5}
    status: {conditions: [{type: Ready, status: "True"}]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-2
      namespace: shop
      labels: {app: web, pod-template-hash: 5d9c}
      ownerReferences: [{kind: ReplicaSet, name: web-5d9c, controller: true}]
    spec: {nodeName: regular-0, terminationGracePeriodSeconds: 5}
    status: {conditions: [{type: Ready, status: "True"}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: worker-1, namespace: shop, labels: {app: worker}}
    spec: {nodeName: spot-0, terminationGracePeriodSeconds: 15}
  - apiVersion: v1
    kind: Pod
    metadata: {name: db-0, namespace: shop, labels: {app: db}}
    spec:
      nodeName: spot-0
      priority: 1000
      terminationGracePeriodSeconds: 10
      volumes: [{name: data, persistentVolumeClaim: {claimName: data-db-0}}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: coredns-1, namespace: kube-system}
    spec: {nodeName: spot-0, priority: 2000000000, terminationGracePeriodSeconds: 30}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: kube-proxy-1
      namespace: kube-system
      ownerReferences: [{kind: DaemonSet, name: kube-proxy, controller: true}]
    spec: {nodeName: spot-0, priority: 2000001000}

  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: db, namespace: shop}
    spec: {minAvailable: 1, selector: {matchLabels: {app: db}}}
    status: {disruptionsAllowed: 0}

  - apiVersion: v1
    kind: Service
    metadata: {name: web, namespace: shop}
    spec:
      type: LoadBalancer
      externalTrafficPolicy: Local
      trafficDistribution: PreferClose
      selector: {app: web}
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata: {name: web-1, namespace: shop, labels: {kubernetes.io/service-name: web}}
    addressType: IPv4
    endpoints:
      - {addresses: [10.244.0.5], nodeName: spot-0, zone: westeurope-1, conditions: {ready: true}}
      - {addresses: [10.244.1.5], nodeName: regular-0, zone: westeurope-2, conditions: {ready: true}}
