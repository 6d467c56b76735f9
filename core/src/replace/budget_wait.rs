//! Whether a pod's PodDisruptionBudget is about to relent, so that the agent should not override it yet.
//!
//! This goes by the pods that the budget covers, so it works for any kind of workload.

use super::case::{Case, CoveringBudget};
use super::fleet::Fleet;
use crate::workloads::{Lifecycle, WorkloadPod};

pub fn replacement_is_starting(case: &Case, fleet: &Fleet) -> bool {
    let mut budgets = case.budgets.iter();
    case.is_to_be_stopped()
        && budgets.any(|it| it.budget.allowed == 0 && will_gain_a_pod(it, fleet))
}

fn will_gain_a_pod(covering: &CoveringBudget, fleet: &Fleet) -> bool {
    let has_any = |test: &dyn Fn(&WorkloadPod) -> bool| covering.pods.iter().any(|pod| test(pod));
    let is_starting =
        |pod: &WorkloadPod| pod.lifecycle == Lifecycle::Starting && !fleet.is_leaving(pod);
    // A StatefulSet creates the new pod only once the old one has gone.
    let will_be_replaced =
        |pod: &WorkloadPod| pod.owner().is_some() && pod.lifecycle == Lifecycle::Terminating;
    let is_stuck = |pod: &WorkloadPod| pod.lifecycle == Lifecycle::Unschedulable;
    has_any(&is_starting) || has_any(&will_be_replaced) && !has_any(&is_stuck)
}
