//! Puts the rules' verdicts on the pods of each node together, as its `lastcall/holds`.

use std::collections::{BTreeMap, BTreeSet};

use super::case::Case;
use super::fleet::Fleet;
use super::moving::{self, Mover, Moving};
use super::pacing::Pacer;
use super::withdrawal::{Grant, Withdrawals};
use super::{budget_wait, hold, no_room};
use crate::protocol::{HoldReason, PodAdvice};
use crate::time::{Alarm, Now};

/// The advice for one node's pods.
#[derive(Default)]
pub struct NodeAdvice {
    pub pods: BTreeMap<String, PodAdvice>,
    /// Some pod's surroundings are still being read.
    pub is_partial: bool,
}

/// `releasing` has the UIDs of the pods whose release is expected to work in a moment.
pub fn by_node<'a>(
    cases: &[Case<'a>],
    releasing: &BTreeSet<&str>,
    pacer: &mut Pacer,
    fleet: &Fleet,
    now: Now,
    alarm: &mut Alarm,
) -> BTreeMap<&'a str, NodeAdvice> {
    let workloads = moving::by_workload(cases, releasing);
    let holds = holds(cases, &workloads, releasing, pacer, fleet, now, alarm);
    let replaced = replaced(&workloads, fleet, alarm);
    let mut offered: Vec<_> = cases.iter().filter(|case| case.offer.is_some()).collect();
    offered.sort_by_key(|case| !has_grant(case));
    let mut withdrawals = Withdrawals::default();
    let mut nodes = BTreeMap::<_, NodeAdvice>::new();
    for case in offered {
        let standing = case.standing_advice().unwrap_or_default();
        // What a former leader advised stands until this one knows better.
        let advice = if case.is_complete() {
            let released = case.pod.is_released();
            let hold = holds.get(case.pod.uid.as_str()).copied();
            let grant = match hold {
                Some(_) => Grant::Denied,
                None => withdrawals.grant(case, has_grant(case), fleet),
            };
            PodAdvice {
                hold: hold.or((grant == Grant::Queued).then_some(HoldReason::Budget)),
                starting: budget_wait::replacement_is_starting(case, fleet),
                released: released && case.pod.is_active(),
                replaced: released && replaced.contains(case.pod.uid.as_str()),
                withdraw: grant == Grant::Given,
            }
        } else {
            standing
        };
        let node = nodes.entry(case.pod.node.as_str()).or_default();
        node.is_partial |= case.knowledge.is_awaited();
        if advice != PodAdvice::default() {
            node.pods.insert(case.pod.uid.as_str().into(), advice);
        }
    }
    nodes
}

/// The kubelet makes a withdrawn pod Ready for a moment, which can cost it the grant on the Node.
fn has_grant(case: &Case) -> bool {
    case.pod.is_withdrawn || case.standing_advice().is_some_and(|advice| advice.withdraw)
}

/// Why each pod is held, by UID. The first rule that holds a pod gives the reason, but having no room
/// tells people more than any other.
fn holds<'a>(
    cases: &[Case<'a>],
    workloads: &[Moving<'_, 'a>],
    releasing: &BTreeSet<&str>,
    pacer: &mut Pacer,
    fleet: &Fleet,
    now: Now,
    alarm: &mut Alarm,
) -> BTreeMap<&'a str, HoldReason> {
    let mut holds = BTreeMap::new();
    for case in cases.iter().filter(|case| case.is_complete()) {
        let uid = case.pod.uid.as_str();
        let is_released = case.pod.is_released() || releasing.contains(uid);
        holds.extend(hold::reason(case, is_released, fleet, alarm).map(|reason| (uid, reason)));
    }
    pacer.forget_old(now.mono);
    for moving in workloads {
        for (uid, reason) in no_room::holds(moving, fleet) {
            if reason == HoldReason::NoRoom || !holds.contains_key(uid) {
                holds.insert(uid, reason);
            }
        }
        let paced = pacer.holds(moving, |uid| holds.contains_key(uid), fleet, now, alarm);
        holds.extend(paced.into_iter().map(|uid| (uid, HoldReason::Paced)));
    }
    holds
}

/// The UIDs of the released pods whose replacements serve.
fn replaced<'a>(
    workloads: &[Moving<'_, 'a>],
    fleet: &Fleet,
    alarm: &mut Alarm,
) -> BTreeSet<&'a str> {
    let mut replaced = BTreeSet::new();
    for moving in workloads {
        let (covered, _) = moving.split_released(fleet, |pod| moving.serves(pod, fleet, alarm));
        replaced.extend(covered.into_iter().map(Mover::uid));
    }
    replaced
}
