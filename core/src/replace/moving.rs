//! The Ready pods that one workload still has on draining nodes, for the rules that weigh them together.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::case::Case;
use super::fleet::Fleet;
use crate::time::Alarm;
use crate::workloads::{Workload, WorkloadPod};

pub struct Moving<'c, 'a> {
    pub workload: &'a Workload,
    /// Every pod of the workload, on any node.
    pub siblings: &'c [&'a WorkloadPod],
    /// The pods that their agents mean to stop, the most pressed first.
    pub pods: Vec<Mover<'c, 'a>>,
}

pub struct Mover<'c, 'a> {
    pub case: &'c Case<'a>,
    /// This is also true while the release is on its way to the API server.
    pub is_released: bool,
}

impl<'a> Mover<'_, 'a> {
    pub fn uid(&self) -> &'a str {
        self.case.pod.uid.as_str()
    }

    pub fn pace_until(&self) -> Option<Timestamp> {
        self.case.pace_until()
    }
}

/// Groups the pods whose surroundings are known. `releasing` has the UIDs of those being released.
pub fn by_workload<'c, 'a>(
    cases: &'c [Case<'a>],
    releasing: &BTreeSet<&str>,
) -> Vec<Moving<'c, 'a>> {
    let mut workloads = BTreeMap::new();
    let moves = |case: &&Case| case.is_complete() && case.is_to_be_stopped() && case.pod.is_ready();
    for case in cases.iter().filter(moves) {
        let Some(workload) = case.workload else {
            continue;
        };
        let moving = workloads.entry(&workload.id).or_insert_with(|| Moving {
            workload,
            siblings: &case.siblings,
            pods: Vec::new(),
        });
        let is_released = case.pod.is_released() || releasing.contains(case.pod.uid.as_str());
        moving.pods.push(Mover { case, is_released });
    }
    let mut workloads: Vec<_> = workloads.into_values().collect();
    for moving in &mut workloads {
        // An order that stays the same keeps a pod that was let go from being held in another's place.
        moving.pods.sort_by_key(|pod| {
            let is_held = pod
                .case
                .standing_advice()
                .is_none_or(|advice| advice.hold.is_some());
            (is_held, pod.pace_until(), &pod.case.pod.name)
        });
    }
    workloads
}

impl<'c, 'a> Moving<'c, 'a> {
    /// The released pods that have a replacement, and those that have none. `counts` says whether a
    /// pod off the draining nodes is far enough to be one. Replicas are alike, so only the numbers matter.
    pub fn split_released(
        &self,
        fleet: &Fleet,
        mut counts: impl FnMut(&WorkloadPod) -> bool,
    ) -> (Vec<&Mover<'c, 'a>>, Vec<&Mover<'c, 'a>>) {
        let mut covered: Vec<_> = self.pods.iter().filter(|pod| pod.is_released).collect();
        // The watch of the siblings may not show a release yet.
        let released: BTreeSet<_> = covered.iter().map(|pod| &pod.case.pod.uid).collect();
        let replicas = self.siblings.iter().filter(|pod| {
            let is_replica = pod.is_active() && !pod.is_released() && !released.contains(&pod.uid);
            // A replacement that is still starting on a draining node will never serve.
            is_replica && ((fleet.is_leaving(pod) && pod.is_ready()) || counts(pod))
        });
        let missing = (self.workload.replicas as usize).saturating_sub(replicas.count());
        let uncovered = covered.split_off(covered.len().saturating_sub(missing));
        (covered, uncovered)
    }

    /// Whether a pod off the draining nodes is Ready, and gets the workload's traffic.
    pub fn serves(&self, other: &WorkloadPod, fleet: &Fleet, alarm: &mut Alarm) -> bool {
        let any = self.pods.first();
        any.is_some_and(|pod| pod.case.can_take_over(other, fleet, alarm))
    }
}
