# Helm values for AKS Automatic. First let the namespace have host access:
#
#   az aks safeguards update -g GROUP -n CLUSTER --excluded-ns lastcall
#
# docs/aks.md says why, and what lastcall cannot do on such a cluster.
agent:
  # Automatic refuses a toleration of every taint. Add the taints of your own node pools here.
  tolerations:
    - {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
    - {key: karpenter.sh/disrupted, operator: Exists, effect: NoSchedule}
    - {key: cloudprovider.azure.microsoft.com/draining, operator: Exists, effect: NoSchedule}
controller:
  # Automatic keeps CriticalAddonsOnly for its own system nodes.
  tolerations:
    - {key: kubernetes.azure.com/scalesetpriority, operator: Exists, effect: NoSchedule}
