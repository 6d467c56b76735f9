//! Puts the rules' verdicts on the pods of each node together, as its `lastcall/holds`.

use std::collections::{BTreeMap, BTreeSet};

use super::survey::{Case, Fleet};
use super::withdrawal::{Grant, Withdrawals};
use super::{budget_wait, hold};
use crate::protocol::{HoldReason, PodAdvice};
use crate::time::Alarm;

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
    fleet: &Fleet,
    alarm: &mut Alarm,
) -> BTreeMap<&'a str, NodeAdvice> {
    let mut offered: Vec<_> = cases.iter().filter(|case| case.offer.is_some()).collect();
    offered.sort_by_key(|case| !has_grant(case));
    let mut withdrawals = Withdrawals::default();
    let mut nodes = BTreeMap::<_, NodeAdvice>::new();
    for case in offered {
        let standing = standing_advice(case);
        // What a former leader advised stands until this one knows better.
        let advice = if case.is_complete() {
            let released = case.pod.is_released();
            let is_released = released || releasing.contains(case.pod.uid.as_str());
            let hold = hold::reason(case, is_released, fleet, alarm);
            let grant = match hold {
                Some(_) => Grant::Denied,
                None => withdrawals.grant(case, has_grant(case), fleet),
            };
            PodAdvice {
                hold: hold.or((grant == Grant::Queued).then_some(HoldReason::Budget)),
                starting: budget_wait::replacement_is_starting(case, fleet),
                released: released && case.pod.is_active(),
                withdraw: grant == Grant::Given,
            }
        } else {
            standing
        };
        let node = nodes.entry(case.pod.node.as_str()).or_default();
        node.is_partial |= case.knowledge.is_awaited();
        if advice != PodAdvice::default() {
            node.pods.insert(case.pod.uid.clone(), advice);
        }
    }
    nodes
}

/// The kubelet makes a withdrawn pod Ready for a moment, which can cost it the grant on the Node.
fn has_grant(case: &Case) -> bool {
    case.pod.is_withdrawn || standing_advice(case).withdraw
}

/// What the Node says of the pod now.
fn standing_advice(case: &Case) -> PodAdvice {
    let holds = case.node.and_then(|node| node.holds.get());
    let holds = holds.filter(|holds| case.notice.is_some_and(|notice| notice.id == holds.id));
    let advice = holds.and_then(|holds| holds.pods.get(&case.pod.uid));
    advice.copied().unwrap_or_default()
}
