//! Which evictions the API server would refuse for a PodDisruptionBudget, and whether it relents in time.

use std::collections::BTreeMap;
use std::time::Duration;

use super::index::{Index, Resident};
use super::objects::BudgetState;
use crate::replace::{Need, Verdict};
use crate::report::{Report, Row};
use crate::workloads::WorkloadKind;

#[derive(Clone, Debug, PartialEq)]
pub struct RefusedEviction {
    pub obstacle: Obstacle,
    /// When a replacement would let the eviction through, if one is coming.
    pub relents_after: Option<Duration>,
    /// That is before the agent would override the budget, and before the time is up.
    pub relents_in_time: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// The budget, as `namespace/name`, allows fewer evictions than the node needs.
    Budget {
        name: String,
        allowed: u32,
        needed: usize,
    },
    /// The API server refuses to evict a pod that more than one budget covers.
    SeveralBudgets,
}

/// The refused evictions, by the pod's name. `offered` is the drain in which none is refused.
pub fn find(
    residents: &[Resident],
    offered: &Report,
    replacements: &BTreeMap<String, Verdict>,
    index: &Index,
) -> BTreeMap<String, RefusedEviction> {
    let rows = offered.pod_rows();
    let mut refused = BTreeMap::new();
    let mut queues = BTreeMap::<_, (&BudgetState, Vec<_>)>::new();
    for resident in residents {
        let Some(&row) = rows.get(resident.name.as_str()) else {
            continue;
        };
        let facts = resident.facts;
        match resident.budgets[..] {
            [] => {}
            _ if facts.is_pending || !facts.pod.is_active() => {}
            [budget] if !facts.pod.is_ready() && lets_unready_pods_go(budget) => {}
            [budget] => {
                let queue = queues.entry(budget.id()).or_insert((budget, Vec::new()));
                queue.1.push((resident, row));
            }
            _ => {
                let refusal = RefusedEviction::new(Obstacle::SeveralBudgets, None);
                refused.insert(resident.name.clone(), refusal);
            }
        }
    }
    for (state, mut queue) in queues.into_values() {
        // A pod that is held for its replacement asks last.
        queue.sort_by_key(|(resident, row)| {
            let verdict = replacements.get(&resident.name);
            (
                verdict == Some(&Verdict::Released(Need::Gap)),
                row.stopped_after,
            )
        });
        let allowed = state.budget.allowed;
        let obstacle = Obstacle::Budget {
            name: format!("{}/{}", state.namespace, state.budget.name),
            allowed,
            needed: queue.len(),
        };
        for (place, (resident, row)) in queue.iter().enumerate().skip(allowed as usize) {
            let verdict = replacements.get(&resident.name);
            let is_released = verdict.is_some_and(Verdict::is_released);
            let relents = relents_after(state, place, resident, row, is_released, index);
            let refusal = RefusedEviction::new(obstacle.clone(), relents);
            refused.insert(resident.name.clone(), refusal);
        }
    }
    refused
}

/// Such an eviction takes nothing from the allowance, since the pod does not count as healthy.
fn lets_unready_pods_go(state: &BudgetState) -> bool {
    let is_healthy = state.desired_healthy > 0 && state.current_healthy >= state.desired_healthy;
    state.always_allows_unready || is_healthy
}

/// When the budget has an allowance for the pod that is at `place` in its queue.
fn relents_after(
    state: &BudgetState,
    place: usize,
    resident: &Resident,
    row: &Row,
    is_released: bool,
    index: &Index,
) -> Option<Duration> {
    let pod = &resident.facts.pod;
    // A budget that is short of pods already keeps the first replacements for itself.
    if state.current_healthy < state.desired_healthy || !index.has_node_other_than(&pod.node) {
        return None;
    }
    let startup = index.startup_of(pod);
    if is_released {
        return Some(startup);
    }
    // The pods go in rounds, each of which waits for the replacements of the one before.
    let rounds = u32::try_from(place)
        .ok()?
        .checked_div(state.budget.allowed)?;
    pod.owner()?;
    // A StatefulSet creates the new pod only once the old one has gone.
    let is_stateful = pod.workload().map(|id| id.kind) == Some(WorkloadKind::StatefulSet);
    let stop = row.own_grace.filter(|_| is_stateful).unwrap_or_default();
    let waited = stop.saturating_add(startup).saturating_mul(rounds);
    Some(row.stopped_after?.saturating_add(waited))
}

/// Compares each budget's relenting with the moment at which the agent stops waiting for it.
pub fn settle(refusals: &mut BTreeMap<String, RefusedEviction>, report: &Report) {
    let rows = report.pod_rows();
    for (name, refusal) in refusals {
        let stopped = rows.get(name.as_str()).and_then(|row| row.stopped_after);
        let times = refusal.relents_after.zip(stopped);
        refusal.relents_in_time = times.is_some_and(|(relents, stopped)| relents <= stopped);
    }
}

impl RefusedEviction {
    fn new(obstacle: Obstacle, relents_after: Option<Duration>) -> Self {
        Self {
            obstacle,
            relents_after,
            relents_in_time: false,
        }
    }
}
