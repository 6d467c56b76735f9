//! Which pods should keep running: those whose workload or budget needs them until a replacement serves.
//!
//! The controller only gives the reason. The agent sets the latest time, in `drain/stop_time.rs`.

use jiff::SignedDuration;

use super::case::{Case, CoveringBudget};
use super::fleet::Fleet;
use crate::protocol::{HoldReason, Notice};
use crate::time::Alarm;
use crate::workloads::{Lifecycle, WorkloadPod};

/// On a notice this long, an autoscaler may yet bring a node for a replacement that has none.
const LONG_NOTICE: SignedDuration = SignedDuration::from_mins(2);

/// `is_released` is also true while the pod's release is on its way to the API server.
pub fn reason(
    case: &Case,
    is_released: bool,
    fleet: &Fleet,
    alarm: &mut Alarm,
) -> Option<HoldReason> {
    let is_selected = !case.services.is_empty() || !case.budgets.is_empty();
    let is_wanted = case.workload.is_some_and(|workload| workload.replicas > 0);
    if !(case.allows_replacement() && case.pod.is_ready() && is_selected && is_wanted) {
        return None;
    }
    let mut siblings = case.siblings.iter();
    if !siblings.any(|pod| case.can_take_over(pod, fleet, alarm)) {
        // A pod that cannot be released still gains by waiting for a sibling that is nearly there.
        let is_nearly_there =
            |pod: &WorkloadPod| pod.is_ready() || pod.lifecycle == Lifecycle::Starting;
        let helps = staying(case, fleet).any(is_nearly_there)
            || is_released && replacement_may_come(case, fleet);
        return helps.then_some(HoldReason::LastReady);
    }
    let mut budgets = case.budgets.iter();
    let is_needed = is_released
        && budgets.any(|budget| is_spent(case, budget, fleet, alarm))
        && awaits_replacement(case, fleet, alarm)
        && replacement_may_come(case, fleet);
    is_needed.then_some(HoldReason::Budget)
}

/// The workload's replicas off the draining nodes, with those that have no node yet.
fn staying<'a>(case: &'a Case, fleet: &'a Fleet) -> impl Iterator<Item = &'a WorkloadPod> {
    let siblings = case.siblings.iter().copied();
    siblings.filter(|pod| pod.is_active() && !fleet.is_leaving(pod))
}

/// Whether the workload has fewer serving replicas than it should, apart from those that are still
/// to be released or evicted.
fn awaits_replacement(case: &Case, fleet: &Fleet, alarm: &mut Alarm) -> bool {
    let others = case.siblings.iter().filter(|pod| pod.uid != case.pod.uid);
    let serving = others.filter(|pod| {
        let is_still_to_go = pod.is_ready() && !pod.is_released() && fleet.is_leaving(pod);
        is_still_to_go || case.can_take_over(pod, fleet, alarm)
    });
    let wanted = case.workload.map_or(0, |workload| workload.replicas);
    serving.count() < wanted as usize
}

/// A replacement that cannot be created or scheduled may be waiting for this very pod to go, as under
/// anti-affinity. On a short notice, holding the pod would then only delay it.
fn replacement_may_come(case: &Case, fleet: &Fleet) -> bool {
    if case.notice.is_some_and(is_long) {
        return true;
    }
    let has_any = |lifecycle| staying(case, fleet).any(|pod| pod.lifecycle == lifecycle);
    let cannot_create = case.workload.is_some_and(|it| it.cannot_create_pods);
    let is_blocked = cannot_create || has_any(Lifecycle::Unschedulable);
    !is_blocked || has_any(Lifecycle::Starting)
}

fn is_long(notice: &Notice) -> bool {
    let length = notice.started.map(|at| notice.deadline.duration_since(at));
    length.is_some_and(|length| length >= LONG_NOTICE)
}

/// The budget's status counts a replacement as soon as it is Ready, but it gets traffic a little later.
fn is_spent(case: &Case, covering: &CoveringBudget, fleet: &Fleet, alarm: &mut Alarm) -> bool {
    let too_new = covering.pods.iter().filter(|pod| {
        pod.is_ready() && !fleet.is_leaving(pod) && !case.can_take_over(pod, fleet, alarm)
    });
    covering.budget.allowed as usize <= too_new.count()
}
