//! What a restore may remove: the notice and exactly what lastcall added, and never another's marks.

use super::edit::Edit;
use super::node::Node;

/// The taints by which other tools say that they are draining a node.
pub const OTHER_DRAINERS_TAINTS: [&str; 6] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "remediator.kubernetes.azure.com/unschedulable",
    "weave.works/kured-node-reboot",
    "node.kubernetes.io/out-of-service",
];

/// The edit that removes the notice and lastcall's marks, if there is anything to remove. The ack is
/// left for the controller to clear.
///
/// Another drainer may be relying on the cordon, so that stays until its taint has gone. A later
/// restore then finds it among the Node's own marks.
pub fn restore(node: &Node) -> Option<Edit> {
    let added = node.added();
    let mut edit = Edit::of(node);
    if !node.notice.is_absent() {
        edit.notice = Some(None);
    }
    for (key, value) in added.labels.iter() {
        // A node can write its own notice, so the list must not reach labels that it may not touch.
        let reserved = key.contains("node-restriction.kubernetes.io/");
        if node.labels.get(key) == Some(value) && !reserved {
            edit.labels.insert(key.clone(), None);
        }
    }
    let has_other_drainer = OTHER_DRAINERS_TAINTS.iter().any(|key| node.has_taint(key));
    if added.cordon && node.unschedulable && !has_other_drainer && !node.deleting {
        edit.unschedulable = Some(false);
    }
    if added.taint && node.draining_taint().is_some() {
        edit.taints = Some(node.other_taints());
    }
    edit.unless_empty()
}
