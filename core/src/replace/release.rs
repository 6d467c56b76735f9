//! Which pods are released from their ReplicaSets: those that would otherwise wait or leave a gap.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::case::{Case, CoveringBudget};
use super::eligibility::{self, Refusal, Surroundings};
use super::fleet::Fleet;
use super::messages::{PodChange, PodWrite};
use crate::name::Name;
use crate::protocol::{DRAINING, Node};
use crate::workloads::{Cache, Quota};

/// Why a replacement is worth starting early. A controller manager creates only about ten pods a
/// second, so the earlier variants go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// The workload has no Ready pod off the draining nodes.
    Gap,
    /// The pod's budget cannot let all of its pods on draining nodes go.
    Budget,
    /// The pod is not evicted at once, and its workload should not wait for that to be whole.
    Waits,
}

#[derive(Default)]
pub struct Releases<'c, 'a> {
    /// The most urgent release is the first.
    pub chosen: Vec<&'c Case<'a>>,
    /// The pods that leave a gap, but cannot be released.
    pub refused: Vec<(&'c Case<'a>, Refusal)>,
}

pub fn choose<'c, 'a>(
    cases: &'c [Case<'a>],
    fleet: &Fleet,
    cache: &Cache,
    now: Timestamp,
) -> Releases<'c, 'a> {
    let mut releases = Releases::default();
    for (case, need, result) in judge(cases, fleet, cache, now) {
        match result {
            Ok(()) => releases.chosen.push(case),
            Err(Refusal::NotReady | Refusal::NotSelected | Refusal::ScaledToZero) => {}
            Err(refusal) if need == Need::Gap => releases.refused.push((case, refusal)),
            Err(_) => {}
        }
    }
    releases
}

/// Each pod that needs a replacement, the most urgent first, and whether it may have one.
pub fn judge<'c, 'a>(
    cases: &'c [Case<'a>],
    fleet: &Fleet,
    cache: &Cache,
    now: Timestamp,
) -> Vec<(&'c Case<'a>, Need, Result<(), Refusal>)> {
    let mut room = QuotaRoom::new(cache);
    let mut candidates = Vec::new();
    for case in cases.iter().filter(|case| case.is_complete()) {
        if case.pod.is_released() {
            if case.pod.is_active() && !has_all_replicas(case) {
                room.reserve(case);
            }
        } else if case.allows_replacement() && may_act_on_node(case, now) {
            candidates.extend(need(case, fleet).map(|need| (need, case)));
        }
    }
    candidates.sort_by_key(|(need, case)| (*need, case.workload.map(|it| it.replicas)));

    let mut judged = Vec::new();
    for (need, case) in candidates {
        let services: Vec<_> = case.services.iter().filter_map(|it| it.spec()).collect();
        let budgets: Vec<_> = case.budgets.iter().map(|it| it.budget).collect();
        let around = Surroundings {
            workload: case.workload,
            services: &services,
            budgets: &budgets,
            quotas: room.quotas(&case.pod.namespace),
        };
        let result = eligibility::check(case.pod, &around);
        if result.is_ok() {
            room.reserve(case);
        }
        judged.push((case, need, result));
    }
    judged
}

pub fn write(case: &Case) -> Option<PodWrite> {
    let change = PodChange::Release {
        from: case.pod.owner()?.clone(),
        notice: case.notice?.id.clone(),
    };
    Some(PodWrite::new(case.pod, change))
}

/// Without a cordon the replacement could land on the same node. After the deadline, nothing would
/// stop the released pod.
fn may_act_on_node(case: &Case, now: Timestamp) -> bool {
    let repels_pods = |node: &Node| node.unschedulable || node.has_taint(DRAINING);
    case.node
        .is_some_and(|node| node.ready && repels_pods(node))
        && case.notice.is_some_and(|notice| now < notice.deadline)
}

fn need(case: &Case, fleet: &Fleet) -> Option<Need> {
    let mut siblings = case.siblings.iter();
    if !siblings.any(|pod| pod.is_ready() && !fleet.is_leaving(pod)) {
        Some(Need::Gap)
    } else if case.budgets.iter().any(|it| falls_short(it, fleet)) {
        Some(Need::Budget)
    } else {
        // With time in hand, only a replacement can show whether there is room for the pod.
        let waits = case.offer.is_some_and(|offer| offer.waits) || case.pace_until().is_some();
        waits.then_some(Need::Waits)
    }
}

fn falls_short(covering: &CoveringBudget, fleet: &Fleet) -> bool {
    let pods = covering.pods.iter();
    let leaving = pods.filter(|pod| pod.is_ready() && fleet.is_leaving(pod));
    leaving.count() > covering.budget.allowed as usize
}

/// Whether the ReplicaSet has created every pod that it should have. The watch of its pods may not
/// show this pod's release yet, so the pod itself never counts.
fn has_all_replicas(case: &Case) -> bool {
    let others = case.siblings.iter().filter(|pod| pod.uid != case.pod.uid);
    let replicas = others.filter(|pod| pod.is_active() && !pod.is_released());
    let wanted = case.workload.map_or(0, |workload| workload.replicas);
    replicas.count() >= wanted as usize
}

/// The quotas of each namespace, less what the replacements that do not exist yet will take.
struct QuotaRoom<'a> {
    cache: &'a Cache,
    by_namespace: BTreeMap<Name, Vec<Quota>>,
}

impl<'a> QuotaRoom<'a> {
    fn new(cache: &'a Cache) -> Self {
        Self {
            cache,
            by_namespace: BTreeMap::new(),
        }
    }

    fn quotas(&mut self, namespace: &Name) -> &mut [Quota] {
        let entry = self.by_namespace.entry(namespace.clone());
        entry.or_insert_with(|| {
            let quotas = self.cache.quotas(namespace).ok().unwrap_or_default();
            quotas.into_iter().cloned().collect()
        })
    }

    fn reserve(&mut self, case: &Case) {
        let pod = case.pod;
        for quota in self.quotas(&pod.namespace) {
            if quota.counts(&pod.usage, &pod.priority_class) {
                quota.reserve(&pod.usage);
            }
        }
    }
}
