//! What a notice on one node would do to the cluster's workloads, for `plan` and `rehearse`.
//!
//! The agent's own state machine gives the times, and the controller's own release rule says which
//! pods are replaced first. This module adds what Kubernetes would do:
//!
//! | Rule | Decides |
//! |---|---|
//! | `refusals` | Which evictions the API server refuses for a budget, and whether the budget relents |
//! | `startup` | How long a replacement takes to become Ready |
//! | `dark_services` | Which Services are left with no ready endpoint |

mod dark_services;
mod index;
mod objects;
mod refusals;
mod startup;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use self::dark_services::{Cause, DarkService};
use self::index::{Index, Resident};
pub use self::objects::{BudgetState, Objects, PodFacts};
pub use self::refusals::{Obstacle, RefusedEviction};
use crate::agent::{AgentOptions, AgentState, Assumptions, Input};
use crate::config::Settings;
use crate::pod::{Pod, Selection};
use crate::protocol::{HoldReason, Node, Reason};
use crate::replace::{self, Case, CoveringBudget, Fleet, Need, Verdict};
use crate::report::Report;
use crate::time::Now;
use crate::workloads::Known;

/// A notice that has not come.
pub struct Question<'a> {
    pub node: &'a Node,
    /// The node's pods, as its agent sees them.
    pub pods: &'a [Pod],
    pub settings: Arc<Settings>,
    pub reason: Reason,
    pub notice: Duration,
}

/// Pods are named `namespace/name` throughout, as in the report.
#[derive(Clone, Debug)]
pub struct Forecast {
    /// The slowest drain, in which every hold and every refusal lasts as long as it can.
    pub report: Report,
    /// There is a verdict on each pod that the drain stops.
    pub replacements: BTreeMap<String, Verdict>,
    pub refusals: BTreeMap<String, RefusedEviction>,
    pub dark: Vec<DarkService>,
    /// Each Service that has a ready pod on the node, as its namespace and its name.
    pub services: Vec<(String, String)>,
}

/// Indexes a cluster once, so that a node's forecast costs only as much as that node's pods.
pub struct Forecaster<'a> {
    index: Index<'a>,
    fleet: Fleet<'a>,
}

impl<'a> Forecaster<'a> {
    pub fn new(objects: &'a Objects, nodes: &'a [Node]) -> Self {
        let fleet = Fleet::new(nodes.iter().map(|node| (node, node.is_marked())));
        Self {
            index: Index::new(objects, nodes, &fleet),
            fleet,
        }
    }

    /// There is no forecast if the settings ignore such a notice.
    pub fn forecast(&mut self, now: Now, question: &Question) -> Option<Forecast> {
        let residents = self.index.residents(&question.node.name);
        let mut agent = AgentState::new(AgentOptions::default(), question.settings.clone());
        agent.handle(now, Input::PodsListed(question.pods.to_vec()));
        agent.handle(now, Input::Serving(serving(&residents)));
        let preview = |assumed: &Assumptions| {
            agent.preview_assuming(now, question.reason, question.notice, assumed)
        };

        // The controller's verdicts follow from the agent's offer, and then change the agent's times.
        let offered = preview(&Assumptions::default())?;
        let replacements = self.replacements(question.node, &residents, &offered);
        let mut refusals = refusals::find(&residents, &offered, &replacements, &self.index);
        let assumed = assumptions(&residents, &offered, &replacements, &refusals);
        let report = if assumed == Assumptions::default() {
            offered
        } else {
            preview(&assumed)?
        };
        refusals::settle(&mut refusals, &report);

        let mut forecast = Forecast {
            report,
            replacements,
            refusals,
            dark: Vec::new(),
            services: dark_services::served(&residents),
        };
        let fates = dark_services::Fates {
            report: &forecast.report,
            replacements: &forecast.replacements,
            refusals: &forecast.refusals,
        };
        forecast.dark = dark_services::find(&residents, &fates, &self.index);
        Some(forecast)
    }

    fn replacements(
        &mut self,
        node: &Node,
        residents: &[Resident<'a>],
        offered: &Report,
    ) -> BTreeMap<String, Verdict> {
        let cordoned = Node {
            unschedulable: true,
            ready: true,
            ..node.clone()
        };
        let rows = offered.pod_rows();
        let stopped = || {
            let all = residents.iter();
            all.filter_map(|resident| Some((resident, *rows.get(resident.name.as_str())?)))
        };
        let cases: Vec<_> = stopped()
            .map(|(resident, row)| {
                let pod = &resident.facts.pod;
                let covering = |state: &&'a BudgetState| {
                    Rc::new(CoveringBudget {
                        budget: &state.budget,
                        pods: self.index.leaving_under(state, residents),
                    })
                };
                Case {
                    pod,
                    node: Some(&cordoned),
                    notice: Some(&offered.notice),
                    offer: row.offer,
                    workload: self.index.deployment_of(pod),
                    siblings: self.index.siblings_of(pod),
                    services: resident.services.clone(),
                    budgets: resident.budgets.iter().map(covering).collect(),
                    knowledge: Known::Yes(()),
                }
            })
            .collect();
        let started = offered.notice.started.unwrap_or_default();
        let judged = self.fleet.as_if_marked(&node.name, |fleet| {
            replace::verdicts(&cases, fleet, self.index.quotas(), started)
        });

        let verdict = |(resident, row): (&Resident, &crate::report::Row)| {
            let judged = judged.get(resident.facts.pod.uid.as_str()).cloned();
            let verdict = match (row.not_offered, judged) {
                (Some(why), _) => Verdict::NotOffered(why),
                _ if !self.index.knows_deployments() => Verdict::Unknown,
                _ if resident.facts.pod.is_released() => Verdict::Released(Need::Gap),
                _ if !resident.facts.pod.is_active() => {
                    Verdict::Refused(replace::eligibility::Refusal::NotReady)
                }
                (None, judged) => judged.unwrap_or(Verdict::NotNeeded),
            };
            (resident.name.clone(), verdict)
        };
        stopped().map(verdict).collect()
    }
}

/// The Services whose load balancer reaches these pods only through this node.
fn serving(residents: &[Resident]) -> Vec<Selection> {
    let specs = residents.iter().flat_map(Resident::specs);
    let local = specs.filter(|spec| spec.is_local);
    let by_name: BTreeMap<_, _> = local.map(|it| ((&it.namespace, &it.name), it)).collect();
    let selections = by_name.into_values().filter_map(|spec| {
        Some(Selection {
            namespace: spec.namespace.to_string(),
            selector: spec.selector.clone()?,
        })
    });
    selections.collect()
}

/// What the controller and the API server would say if no replacement ever became Ready.
fn assumptions(
    residents: &[Resident],
    offered: &Report,
    replacements: &BTreeMap<String, Verdict>,
    refusals: &BTreeMap<String, RefusedEviction>,
) -> Assumptions {
    let rows = offered.pod_rows();
    let mut assumed = Assumptions::default();
    for Resident { name, facts, .. } in residents {
        let uid = facts.pod.uid.as_str();
        let verdict = replacements.get(name);
        if verdict == Some(&Verdict::Released(Need::Gap)) {
            assumed.advice.entry(uid.into()).or_default().hold = Some(HoldReason::LastReady);
        }
        let Some(refusal) = refusals.get(name) else {
            continue;
        };
        let advice = assumed.advice.entry(uid.into()).or_default();
        advice.starting = refusal.relents_after.is_some();
        if verdict.is_some_and(Verdict::is_released) {
            advice.hold.get_or_insert(HoldReason::Budget);
        }
        // With no override, only the budget's relenting puts a bound on the wait.
        let is_overridden = rows
            .get(&**name)
            .is_some_and(|r| r.override_after.is_some());
        let until = refusal.relents_after.filter(|_| !is_overridden);
        assumed.refused.insert(uid.into(), until);
    }
    assumed
}
