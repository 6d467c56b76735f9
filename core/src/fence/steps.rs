//! The order of a fence's writes. Each step is read off the Node, so any leader can take the next.
//!
//! 1. One write stores the record, sets `Ready` to false and empties `volumesInUse`. A cloud
//!    provider strips the taint from a Ready node, so this comes first. It may then delete the Node
//!    at any moment, which loses the taint. A disk that is not in use is detached even so.
//! 2. The taint keeps the pods' replacements off the node.
//! 3. The pods are removed, even if the Node has gone by then, or admission refuses the taint.

use super::proof::Proof;
use crate::protocol::{Edit, Fence, Node, OUT_OF_SERVICE};

pub enum Step {
    MarkNotReady(Box<Fence>),
    Taint(Box<Edit>),
    RemovePods,
}

/// The fence that has been begun for the node's present boot, unless the node has undone it.
pub fn standing_fence(node: &Node) -> Option<&Fence> {
    let stands = |fence: &&Fence| fence.boot_id == node.boot_id && !node.ready;
    node.fence.get().filter(stands)
}

pub fn next(node: &Node, can_taint: bool, proof: &Proof) -> Step {
    let Some(fence) = standing_fence(node) else {
        return Step::MarkNotReady(new_fence(node, proof).into());
    };
    let mut taints = node.taints.iter();
    let is_tainted = taints.any(|t| t.key == OUT_OF_SERVICE && t.effect == "NoExecute");
    if is_tainted || !can_taint {
        return Step::RemovePods;
    }
    let taints = node.taints.iter().cloned().chain([fence.taint()]);
    Step::Taint(Box::new(Edit {
        taints: Some(taints.collect()),
        ..Edit::of(node)
    }))
}

fn new_fence(node: &Node, proof: &Proof) -> Fence {
    // The taint of a fence that was never lifted is known by that fence's time, so the time is kept.
    let earlier = node.fence.get();
    let earlier = earlier.filter(|fence| node.taints.contains(&fence.taint()));
    Fence {
        v: Fence::VERSION,
        vm_id: proof.vm().id.clone(),
        boot_id: proof.vm().boot_id.clone(),
        notice: node.notice.get().map(|n| crate::text::clip(&n.id, 64)),
        state: proof.end(),
        went: earlier.map_or(proof.last_heartbeat(), |fence| fence.went),
        proven: earlier.map_or(proof.time(), |fence| fence.proven),
        cleared: None,
        pods: Vec::new(),
    }
}
