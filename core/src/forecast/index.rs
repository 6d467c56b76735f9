//! Answers a forecast's questions about the rest of the cluster, after one pass over its pods.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use super::objects::{BudgetState, Objects, PodFacts};
use super::startup;
use crate::protocol::Node;
use crate::replace::Fleet;
use crate::selector::SelectorIndex;
use crate::workloads::{
    Cache, Change, Object, Query, Service, ServiceSpec, Workload, WorkloadId, WorkloadPod,
};

/// A namespace and a name.
type Id<'a> = (&'a str, &'a str);

/// A pod of the node that a forecast is for.
pub struct Resident<'a> {
    /// `namespace/name`.
    pub name: String,
    pub facts: &'a PodFacts,
    pub services: Vec<&'a Service>,
    pub budgets: Vec<&'a BudgetState>,
}

impl<'a> Resident<'a> {
    pub fn specs(&self) -> impl Iterator<Item = &'a ServiceSpec> {
        self.services.iter().filter_map(|service| service.spec())
    }

    /// The Services of which the pod is a ready endpoint.
    pub fn serves(&self) -> impl Iterator<Item = &'a ServiceSpec> {
        let pod = &self.facts.pod;
        self.specs()
            .filter(|spec| pod.is_ready() || spec.publishes_unready && pod.is_active())
    }
}

pub struct Index<'a> {
    on_node: HashMap<&'a str, Vec<&'a PodFacts>>,
    services: SelectorIndex<'a, Service>,
    budgets: SelectorIndex<'a, BudgetState>,
    deployments: Option<BTreeMap<&'a WorkloadId, &'a Workload>>,
    /// Each workload's pods, and the time that a new one is expected to take to become Ready.
    workloads: BTreeMap<WorkloadId, (Rc<[&'a WorkloadPod]>, Option<Duration>)>,
    /// The pods of each budget that are on nodes which are draining or down already.
    leaving: HashMap<Id<'a>, Vec<&'a WorkloadPod>>,
    /// The nodes, apart from those, on which each Service has a ready endpoint.
    serving: HashMap<Id<'a>, TwoNodes<'a>>,
    schedulable: TwoNodes<'a>,
    quotas: Cache,
}

/// Up to two different nodes of a set, which is enough to tell whether it has any but a given one.
#[derive(Default)]
struct TwoNodes<'a>(Vec<&'a str>);

impl<'a> TwoNodes<'a> {
    fn add(&mut self, node: &'a str) {
        if self.0.len() < 2 && !self.0.contains(&node) {
            self.0.push(node);
        }
    }

    fn has_other_than(&self, node: &str) -> bool {
        self.0.iter().any(|other| *other != node)
    }
}

impl<'a> Index<'a> {
    pub fn new(objects: &'a Objects, nodes: &'a [Node], fleet: &Fleet) -> Self {
        let budgets = objects.budgets.iter();
        let budgets =
            budgets.filter_map(|it| Some((&*it.namespace, it.budget.selector.as_ref()?, it)));
        let deployments = objects.deployments.as_ref();
        let mut index = Self {
            on_node: HashMap::new(),
            services: objects.services.all_selectors(),
            budgets: SelectorIndex::new(budgets),
            deployments: deployments.map(|all| all.iter().map(|it| (&it.id, it)).collect()),
            workloads: workloads(&objects.pods),
            leaving: HashMap::new(),
            serving: HashMap::new(),
            schedulable: TwoNodes::default(),
            quotas: quotas(objects),
        };
        for node in nodes.iter().filter(|it| it.ready && !it.unschedulable) {
            index.schedulable.add(&node.name);
        }
        for facts in objects.pods.iter().filter(|it| !it.pod.node.is_empty()) {
            index.add(facts, fleet);
        }
        index
    }

    fn add(&mut self, facts: &'a PodFacts, fleet: &Fleet) {
        let pod = &facts.pod;
        self.on_node.entry(&pod.node).or_default().push(facts);
        let resident = self.resident(facts);
        if fleet.is_leaving(pod) {
            for budget in resident.budgets {
                self.leaving.entry(budget.id()).or_default().push(pod);
            }
        } else {
            for spec in resident.serves() {
                let nodes = self.serving.entry((&spec.namespace, &spec.name));
                nodes.or_default().add(&pod.node);
            }
        }
    }

    fn resident(&self, facts: &'a PodFacts) -> Resident<'a> {
        let pod = &facts.pod;
        Resident {
            name: format!("{}/{}", pod.namespace, pod.name),
            facts,
            services: self.services.matching(&pod.namespace, &pod.labels),
            budgets: self.budgets.matching(&pod.namespace, &pod.labels),
        }
    }

    /// The node's pods, in the order of their UIDs, which is how the agent and the controller take them.
    pub fn residents(&self, node: &str) -> Vec<Resident<'a>> {
        let pods = self.on_node.get(node).into_iter().flatten();
        let mut residents: Vec<_> = pods.map(|facts| self.resident(facts)).collect();
        residents.sort_by_key(|resident| resident.facts.pod.uid.as_str());
        residents
    }

    pub fn knows_deployments(&self) -> bool {
        self.deployments.is_some()
    }

    pub fn deployment_of(&self, pod: &WorkloadPod) -> Option<&'a Workload> {
        self.deployments.as_ref()?.get(&pod.workload()?).copied()
    }

    pub fn siblings_of(&self, pod: &WorkloadPod) -> Rc<[&'a WorkloadPod]> {
        let found = pod.workload().and_then(|id| self.workloads.get(&id));
        found.map(|(pods, _)| pods.clone()).unwrap_or_default()
    }

    /// How long after its creation a replacement for this pod would be Ready.
    pub fn startup_of(&self, pod: &WorkloadPod) -> Duration {
        let found = pod.workload().and_then(|id| self.workloads.get(&id)?.1);
        startup::expected(found)
    }

    /// The budget's pods that would be leaving if the residents were. The release rule counts no others.
    pub fn leaving_under(
        &self,
        budget: &'a BudgetState,
        residents: &[Resident<'a>],
    ) -> Vec<&'a WorkloadPod> {
        let is_covered = |it: &&Resident| it.budgets.iter().any(|b| b.id() == budget.id());
        let here = residents.iter().filter(is_covered).map(|it| &it.facts.pod);
        let node = residents.first().map(|it| &it.facts.pod.node);
        let already = self.leaving.get(&budget.id()).into_iter().flatten();
        let elsewhere = already.copied().filter(|pod| Some(&pod.node) != node);
        here.chain(elsewhere).collect()
    }

    pub fn is_served_off(&self, service: &'a ServiceSpec, node: &str) -> bool {
        let nodes = self.serving.get(&(&*service.namespace, &*service.name));
        nodes.is_some_and(|nodes| nodes.has_other_than(node))
    }

    /// Whether any other node is Ready and not cordoned. Only the scheduler knows if a pod fits there.
    pub fn has_node_other_than(&self, node: &str) -> bool {
        self.schedulable.has_other_than(node)
    }

    pub fn quotas(&self) -> &Cache {
        &self.quotas
    }
}

fn workloads(pods: &[PodFacts]) -> BTreeMap<WorkloadId, (Rc<[&WorkloadPod]>, Option<Duration>)> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for facts in pods {
        if let Some(id) = facts.pod.workload() {
            members.entry(id).or_default().push(facts);
        }
    }
    let members = members.into_iter().map(|(id, all)| {
        let pods = all.iter().map(|facts| &facts.pod).collect();
        (id, (pods, startup::shown_by(&all)))
    });
    members.collect()
}

/// The quotas in the form in which the controller's watches deliver them.
fn quotas(objects: &Objects) -> Cache {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for (namespace, quota) in &objects.quotas {
        let list = lists.entry(Query::Quotas(namespace.into())).or_default();
        list.push(Object::Quota(Box::new(quota.clone())));
    }
    let mut cache = Cache::default();
    cache.keep_open(&lists.keys().cloned().collect());
    for (query, list) in lists {
        cache.apply(&query, Change::Listed(list));
    }
    cache
}
