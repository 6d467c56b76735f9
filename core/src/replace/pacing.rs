//! Paces a workload that has no PodDisruptionBudget, across all draining nodes, while there is time.
//!
//! A StatefulSet loses one pod at a time, and a Deployment its `maxUnavailable`. The next goes when as
//! many pods are Ready as at first. Each pod also has a slot, spread evenly up to its notice's
//! `paceUntil`, at which it goes regardless. So a slow workload neither stalls nor stampedes at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::fleet::Fleet;
use super::moving::{Mover, Moving};
use crate::protocol::HoldReason;
use crate::time::{Alarm, Moment, Now};
use crate::workloads::{Lifecycle, Strategy, Uid, WorkloadId, WorkloadPod};

/// A workload's number of Ready pods is remembered for this long, so that a node which drains right
/// after another waits for the pods that the first one moved.
const REMEMBERED_FOR: Duration = Duration::from_mins(10);
/// Nodes whose times differ by less than this share one schedule.
const SAME_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Pacer {
    workloads: BTreeMap<WorkloadId, Pace>,
}

#[derive(Default)]
struct Pace {
    /// How many pods are Ready when none is moving.
    usual: usize,
    /// The UIDs of the pods that were let go. The Nodes and the watches show that only later.
    let_go: BTreeSet<Uid>,
    slots: BTreeMap<String, Moment>,
    last_seen: Moment,
}

impl Pacer {
    pub fn forget_old(&mut self, now: Moment) {
        self.workloads
            .retain(|_, pace| now < pace.last_seen + REMEMBERED_FOR);
    }

    /// The UIDs of the pods that have to wait. `is_held` says which pods another rule holds.
    pub fn holds<'a>(
        &mut self,
        moving: &Moving<'_, 'a>,
        is_held: impl Fn(&str) -> bool,
        fleet: &Fleet,
        now: Now,
        alarm: &mut Alarm,
    ) -> Vec<&'a str> {
        if !moving.pods.iter().any(is_paced) {
            return Vec::new();
        }
        let pace = self.workloads.entry(moving.workload.id.clone());
        let pace = pace.or_insert_with(|| Pace::first(moving, fleet));
        pace.follow(moving, fleet, now);
        // A pod that is not paced goes as soon as nothing else holds it.
        let unpaced = moving
            .pods
            .iter()
            .filter(|pod| !is_paced(pod) && !is_held(pod.uid()));
        pace.let_go
            .extend(unpaced.map(|pod| pod.case.pod.uid.clone()));
        let stays = |pod: &&&WorkloadPod| {
            let is_up =
                runs(pod, fleet) && (fleet.is_leaving(pod) || moving.serves(pod, fleet, alarm));
            is_up && !pace.let_go.contains(&pod.uid)
        };
        let mut available = moving.siblings.iter().filter(stays).count();

        let is_queued =
            |pod: &&Mover| !is_held(pod.uid()) && !pace.let_go.contains(&pod.case.pod.uid);
        let queue: Vec<_> = moving.pods.iter().filter(is_queued).collect();
        pace.plan(&queue, now);
        let mut waiting = Vec::new();
        for pod in queue {
            let can_be_spared = available + allowance(moving, pod) > pace.usual;
            if can_be_spared
                || pace
                    .slots
                    .get(pod.uid())
                    .is_none_or(|at| alarm.reached(*at))
            {
                pace.let_go.insert(pod.case.pod.uid.clone());
                available = available.saturating_sub(1);
            } else {
                waiting.push(pod.uid());
            }
        }
        waiting
    }
}

impl Pace {
    fn first(moving: &Moving, fleet: &Fleet) -> Self {
        let count = |test: &dyn Fn(&WorkloadPod) -> bool| {
            moving.siblings.iter().filter(|pod| test(pod)).count()
        };
        // If a former leader has begun, the pods that are missing now may be those that it moved.
        let has_begun = moving
            .pods
            .iter()
            .any(|pod| pod.case.standing_advice().is_some())
            || count(&|pod| pod.lifecycle == Lifecycle::Terminating && fleet.is_leaving(pod)) > 0;
        let usual = if has_begun {
            let failing = count(&|pod| pod.lifecycle == Lifecycle::Failing);
            (moving.workload.replicas as usize).saturating_sub(failing)
        } else {
            count(&|pod| runs(pod, fleet))
        };
        Self {
            usual,
            ..Self::default()
        }
    }

    fn follow(&mut self, moving: &Moving, fleet: &Fleet, now: Now) {
        self.last_seen = now.mono;
        let ready = moving
            .siblings
            .iter()
            .filter(|pod| runs(pod, fleet) && !pod.is_released());
        self.usual = self
            .usual
            .max(ready.count())
            .min(moving.workload.replicas as usize);
        let active = moving.siblings.iter().filter(|pod| pod.is_active());
        let movers = moving.pods.iter().map(|pod| &pod.case.pod.uid);
        let present: BTreeSet<_> = active.map(|pod| &pod.uid).chain(movers).collect();
        self.let_go.retain(|uid| present.contains(uid));
        let is_free = |pod: &&Mover| {
            pod.case
                .standing_advice()
                .is_some_and(|advice| advice.hold.is_none())
        };
        self.let_go.extend(
            moving
                .pods
                .iter()
                .filter(is_free)
                .map(|pod| pod.case.pod.uid.clone()),
        );
    }

    /// Sees that each pod in the queue has a slot. One that leaves the queue loses its slot, or else all
    /// the pods that had waited for room would go together when it came.
    fn plan(&mut self, queue: &[&Mover], now: Now) {
        let mut queue: Vec<_> = queue
            .iter()
            .filter_map(|pod| Some((last_slot(pod, now)?, pod.uid())))
            .collect();
        let queued: BTreeSet<_> = queue.iter().map(|(_, uid)| *uid).collect();
        self.slots.retain(|uid, _| queued.contains(uid.as_str()));
        if queue.iter().any(|(_, uid)| !self.slots.contains_key(*uid)) {
            queue.sort_by_key(|(until, _)| *until);
            self.spread(&queue, now.mono);
        }
    }

    /// Gives each pod of the queue its slot. No slot ever moves to a later time.
    fn spread(&mut self, queue: &[(Moment, &str)], now: Moment) {
        for (place, (until, uid)) in (1..).zip(queue) {
            let sharing = queue.partition_point(|(other, _)| *other <= *until + SAME_TIME) as u32;
            let slot = now + until.since(now) / sharing * place;
            let known = self.slots.entry((*uid).into()).or_insert(slot);
            *known = slot.min(*known);
        }
    }
}

fn is_paced(pod: &Mover) -> bool {
    pod.pace_until().is_some() && pod.case.budgets.is_empty()
}

/// A pod that has waited for room may have little of its pacing time left, or none. It then gets half
/// of the time to its deadline.
fn last_slot(pod: &Mover, now: Now) -> Option<Moment> {
    let planned = now.moment_of(pod.pace_until()?);
    let standing = pod.case.standing_advice().and_then(|advice| advice.hold);
    if standing != Some(HoldReason::NoRoom) && now.mono < planned {
        return Some(planned);
    }
    let left = now.moment_of(pod.case.notice?.deadline).since(now.mono);
    Some(planned.max(now.mono + left / 2))
}

/// The pods of a dead node show as Ready for a while.
fn runs(pod: &WorkloadPod, fleet: &Fleet) -> bool {
    pod.is_ready() && fleet.node(&pod.node).is_some_and(|node| node.ready)
}

/// How many pods the workload may be short of, once `pod` has gone.
fn allowance(moving: &Moving, pod: &Mover) -> usize {
    match moving.workload.strategy {
        Strategy::Rolling {
            max_unavailable, ..
        } if pod.is_released => max_unavailable as usize,
        // Nothing replaces this pod until it has gone.
        Strategy::Rolling {
            max_unavailable, ..
        } => max_unavailable.max(1) as usize,
        Strategy::Recreate => 1,
    }
}

#[cfg(test)]
mod tests;
