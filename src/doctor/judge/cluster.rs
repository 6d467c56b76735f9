//! The findings about the API server, the Node and the controller.

use lastcall_core::config::{RecoveryMode, Settings};
use lastcall_core::fence::known_vm;

use super::Findings;
use super::requested::azure_access;
use crate::cloud::Cloud;
use crate::doctor::facts::{ApiFacts, ClusterFacts};
use crate::doctor::finding::FindingKind;

pub(super) fn judge(
    found: &mut Findings,
    cluster: &ClusterFacts,
    settings: &Settings,
    cloud: Cloud,
) {
    match cluster {
        ClusterFacts::Reached(api) => inside_cluster(found, api, settings, cloud),
        ClusterFacts::Unreachable { why } => found.add(
            FindingKind::ApiUnreachable,
            format!("no pod can be stopped: {why}"),
            "check the kubeconfig and the route to the API server; on a plain VM, pass --standalone",
        ),
        ClusterFacts::NoSuchNode { name } => found.add(
            FindingKind::NodeNotFound,
            format!("the cluster has no Node named {name:?}"),
            "set --node or NODE_NAME to this node's name in `kubectl get nodes`",
        ),
    }
}

fn inside_cluster(found: &mut Findings, api: &ApiFacts, settings: &Settings, cloud: Cloud) {
    if !api.denied.is_empty() {
        found.add(
            FindingKind::PermissionMissing,
            format!("this identity may not {}", api.denied.join(", ")),
            "grant that in its RBAC role; the chart's lastcall-agent role has it all",
        );
    }
    if let Some(why) = &api.mark_refusal {
        found.add(
            FindingKind::MarkRefused,
            format!("the Node cannot be cordoned or marked: {why}"),
            "allow that change in the policy named, or drop `taint` or the `extraLabels` entry; a kubelet's identity may not taint",
        );
    }
    if settings.ack.required
        && let Some(Err(why)) = &api.controller
    {
        found.add(
            FindingKind::NoController,
            format!("every drain will wait for an ack in vain: {why}"),
            "start `lastcall controller`, or set `ack: {required: false}`",
        );
    }
    if let Some(why) = &api.label_refusal {
        found.add(
            FindingKind::LabelsRefused,
            format!("a drain cordons the Node and writes its notice, but can add no label or taint: {why}"),
            "none is needed, unless another tool watches the draining label, or the config asks for a label, a taint or fencing",
        );
    }
    azure_access(found, &api.azure_problems);
    other_drainers(found, api);
    if settings.recovery.mode == RecoveryMode::Fence && cloud == Cloud::Azure {
        fencing(found, api);
    }
}

fn other_drainers(found: &mut Findings, api: &ApiFacts) {
    let label = |key: &str| api.node.as_ref()?.labels.get(key);
    let is_aks = label("kubernetes.azure.com/cluster").is_some();
    if is_aks {
        found.add(
            FindingKind::AksAutoDrain,
            "AKS also drains this node on Preempt and Redeploy. A pod that it reaches first stops out of priority order, and without waiting for its replacement or the load balancer",
            "AKS has no switch for that. Its evictions respect a PodDisruptionBudget, so give one to each workload that must wait",
        );
    }
    if is_aks && label("karpenter.sh/capacity-type").is_some_and(|kind| kind == "spot") {
        found.add(
            FindingKind::KarpenterRepair,
            "on AKS's Spot signal, node auto-provisioning deletes every pod here at once, with 1s of grace and past its budget",
            "let pods that need their grace tolerate the taint karpenter.sh/disrupted, which Karpenter then leaves to lastcall; or run them in an ordinary Spot node pool",
        );
    }
    if api.kured {
        found.add(
            FindingKind::Kured,
            "kured drains this node before its own reboots, in no set order and before the load balancer knows",
            "limit kured's own drain with --drain-pod-selector; the pods that it leaves get lastcall's drain at the shutdown",
        );
    }
}

fn fencing(found: &mut Findings, api: &ApiFacts) {
    if !api.fence_problems.is_empty() {
        found.add(
            FindingKind::FenceRightsMissing,
            format!(
                "no node can be fenced: {}",
                api.fence_problems.join(". Also, ")
            ),
            "grant what is named; the controller looks again within 30s",
        );
    }
    if let Some(node) = api.node.as_ref().filter(|node| known_vm(node).is_none()) {
        found.add(
            FindingKind::FenceVmUnknown,
            "this node cannot be fenced, since the controller has not seen its VM running on this boot",
            format!(
                "a new node needs a moment; otherwise the FenceProblem Events of `kubectl describe node {}` say why",
                node.name
            ),
        );
    }
}
