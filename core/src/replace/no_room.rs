//! No eviction into nothing: while there is time, a pod whose replacement has no node keeps serving.
//!
//! The Pending replacement is what wakes an autoscaler. A released pod has one from the start. Of the
//! other pods, one goes ahead as pacing or its budget allows, and the rest stay if it finds no node.

use super::fleet::Fleet;
use super::moving::Moving;
use crate::protocol::HoldReason;
use crate::workloads::{Lifecycle, WorkloadPod};

/// The pods to hold, by UID.
pub fn holds<'a>(moving: &Moving<'_, 'a>, fleet: &Fleet) -> Vec<(&'a str, HoldReason)> {
    let is_unschedulable = |pod: &&WorkloadPod| pod.lifecycle == Lifecycle::Unschedulable;
    let is_stuck =
        moving.workload.cannot_create_pods || moving.siblings.iter().any(is_unschedulable);
    let (_, mut held) = moving.split_released(fleet, |pod| !pod.node.is_empty());
    // A sole pod that goes ahead leaves nothing to serve, so it stays if there plainly is no node for it.
    // No autoscaler can help a pod that is tied to its node, so none of those goes ahead.
    let workload = moving.workload;
    let has_nowhere =
        workload.pins_node || (workload.replicas == 1 && !fleet.has_open_node(workload));
    // A full quota refuses only second copies, so it keeps no pod that is simply evicted.
    if has_nowhere || moving.siblings.iter().any(is_unschedulable) {
        held.extend(moving.pods.iter().filter(|pod| !pod.is_released));
    }
    let reason = if is_stuck || has_nowhere {
        HoldReason::NoRoom
    } else {
        // The scheduler has yet to speak.
        HoldReason::Paced
    };
    held.retain(|pod| pod.pace_until().is_some());
    held.into_iter().map(|pod| (pod.uid(), reason)).collect()
}
