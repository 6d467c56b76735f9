//! Gathers what the rules need to know of each pod on a draining node, and which watches that takes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use crate::name::Name;
use crate::protocol::{Node, Notice, PodAdvice, PodOffer};
use crate::selector::{Selector, SelectorIndex};
use crate::time::Alarm;
use crate::workloads::{
    Budget, Cache, Endpoint, Fingerprint, Known, PodQueries, Query, Service, ServiceIndex,
    Workload, WorkloadId, WorkloadPod,
};

/// kube-proxy applies changes once a second at most, so a new endpoint counts only after this long.
pub const ENDPOINT_SETTLES: Duration = Duration::from_secs(1);

/// The Nodes, and which of them cannot be counted on.
#[derive(Default)]
pub struct Fleet<'a> {
    nodes: HashMap<&'a str, &'a Node>,
    leaving: HashSet<Fingerprint>,
}

impl<'a> Fleet<'a> {
    /// Takes each Node, and whether it is marked.
    pub fn new(nodes: impl Iterator<Item = (&'a Node, bool)>) -> Self {
        let mut fleet = Self::default();
        for (node, is_marked) in nodes {
            fleet.nodes.insert(&node.name, node);
            // The pods of a dead node show as Ready for a while.
            if is_marked || !node.ready {
                fleet.leaving.insert(Fingerprint::of(&node.name));
            }
        }
        fleet
    }

    /// Runs `judge` on the fleet as it would be if this node were marked too.
    pub fn as_if_marked<T>(&mut self, name: &str, judge: impl FnOnce(&Self) -> T) -> T {
        let was_staying = self.leaving.insert(Fingerprint::of(name));
        let result = judge(self);
        if was_staying {
            self.leaving.remove(&Fingerprint::of(name));
        }
        result
    }

    pub fn node(&self, name: &str) -> Option<&'a Node> {
        self.nodes.get(name).copied()
    }

    /// Whether the pod is on a node that is draining, not Ready or deleted.
    pub fn is_leaving(&self, pod: &WorkloadPod) -> bool {
        let is_deleted = !pod.node.is_empty() && self.node(&pod.node).is_none();
        is_deleted || self.leaving.contains(&Fingerprint::of(&pod.node))
    }

    /// Whether an endpoint is off the draining nodes.
    pub fn stays(&self, endpoint: &Endpoint) -> bool {
        !self.leaving.contains(&endpoint.node)
    }

    /// Whether any node at all takes new pods of this workload, leaving room aside.
    pub fn has_open_node(&self, workload: &Workload) -> bool {
        let is_leaving = |node: &Node| self.leaving.contains(&Fingerprint::of(&node.name));
        self.nodes.values().any(|node| {
            !node.unschedulable
                && !is_leaving(node)
                && workload.needs.allow(&node.labels, &node.taints)
        })
    }

    /// Whether an endpoint is off the draining nodes, and has been ready long enough to get traffic.
    pub fn can_count_on(&self, endpoint: &Endpoint, alarm: &mut Alarm) -> bool {
        let has_settled = |since| alarm.reached(since + ENDPOINT_SETTLES);
        self.stays(endpoint) && endpoint.since.is_none_or(has_settled)
    }
}

/// One pod that an agent has offered, or that lastcall has changed.
pub struct Case<'a> {
    pub pod: &'a WorkloadPod,
    /// There is no Node once it has been deleted.
    pub node: Option<&'a Node>,
    pub notice: Option<&'a Notice>,
    pub offer: Option<PodOffer>,
    pub workload: Option<&'a Workload>,
    /// Every pod of the workload, on any node.
    pub siblings: Rc<[&'a WorkloadPod]>,
    pub services: Vec<&'a Service>,
    pub budgets: Vec<Rc<CoveringBudget<'a>>>,
    pub knowledge: Known<()>,
}

/// A budget that covers a pod of the survey.
pub struct CoveringBudget<'a> {
    pub budget: &'a Budget,
    /// Every pod that the budget covers, on any node.
    pub pods: Vec<&'a WorkloadPod>,
}

impl Case<'_> {
    pub fn is_complete(&self) -> bool {
        self.knowledge == Known::Yes(())
    }

    /// Whether the agent means to stop the pod, and has not done so yet.
    pub fn is_to_be_stopped(&self) -> bool {
        self.pod.is_active() && self.offer.is_some_and(|offer| !offer.stays)
    }

    pub fn allows_replacement(&self) -> bool {
        self.is_to_be_stopped() && self.offer.is_some_and(|offer| offer.replace)
    }

    /// By when the pod should have been let go, if its agent says that there is time.
    pub fn pace_until(&self) -> Option<Timestamp> {
        self.notice?.pace_until
    }

    /// What the Node says of the pod now, if its notice has had an answer.
    pub fn standing_advice(&self) -> Option<PodAdvice> {
        let holds = self.node?.holds.get()?;
        let advice = holds.pods.get(&self.pod.uid).copied().unwrap_or_default();
        (self.notice?.id == holds.id).then_some(advice)
    }

    /// Whether another pod is Ready off the draining nodes, and gets the traffic of this pod's Services.
    pub fn can_take_over(&self, other: &WorkloadPod, fleet: &Fleet, alarm: &mut Alarm) -> bool {
        if !other.is_ready() || fleet.is_leaving(other) {
            return false;
        }
        let id = Fingerprint::of(&other.uid);
        let mut shared = self.services.iter().filter(|service| {
            service.has_slices() && service.spec().is_some_and(|s| s.selects(&other.labels))
        });
        shared.all(|service| {
            let endpoint = service.ready_endpoints().find(|e| e.pod == id);
            endpoint.is_some_and(|endpoint| fleet.can_count_on(endpoint, alarm))
        })
    }
}

pub struct Survey<'a> {
    pub cases: Vec<Case<'a>>,
    /// The watches that these cases need.
    pub queries: BTreeSet<Query>,
}

/// Surveys the pods of these nodes. Each kind of object leads to the next, so it takes three rounds
/// of lists until everything is known: a node's pods, their workloads and budgets, and those ones' pods.
pub fn take<'a, 'n>(
    nodes: impl Iterator<Item = &'n String>,
    fleet: &Fleet<'a>,
    cache: &'a Cache,
    services: &'a ServiceIndex,
    pod_queries: &mut PodQueries,
) -> Survey<'a> {
    let mut survey = Survey {
        cases: Vec::new(),
        queries: BTreeSet::new(),
    };
    let mut residents = Vec::new();
    for name in nodes {
        let query = Query::PodsOnNode(name.into());
        let pods = cache.pods(&query).ok().unwrap_or_default();
        residents.extend(pods.into_iter().map(|pod| (pod, fleet.node(name))));
        survey.queries.insert(query);
    }
    let namespaces: BTreeSet<_> = residents.iter().map(|(pod, _)| &*pod.namespace).collect();
    let services = services.selectors(namespaces.into_iter());
    survey.cases.reserve_exact(residents.len());
    for (pod, node) in residents {
        survey.add(pod, node, cache, &services);
    }
    let selectors = survey.cases.iter().flat_map(selectors_of);
    survey.queries.extend(pod_queries.cover(selectors, cache));

    let mut relatives = Relatives {
        cache,
        pod_queries,
        alike: BTreeMap::new(),
        of_workload: BTreeMap::new(),
        of_budget: BTreeMap::new(),
    };
    for case in &mut survey.cases {
        relatives.fill_in(case);
    }
    survey
}

impl<'a> Survey<'a> {
    fn add(
        &mut self,
        pod: &'a WorkloadPod,
        node: Option<&'a Node>,
        cache: &'a Cache,
        services: &SelectorIndex<'a, Service>,
    ) {
        let notice = node.and_then(|node| node.notice.get());
        let offer = notice.and_then(|notice| notice.pods.as_ref()?.get(&pod.uid).copied());
        let was_changed = pod.is_released() || pod.notification != Default::default();
        // A pod that has been evicted is still surveyed. That keeps its workload's watches open.
        let is_being_stopped = notice.is_some() && !pod.is_active();
        if !(offer.is_some() || is_being_stopped || was_changed && pod.is_active()) {
            return;
        }
        let namespace = &pod.namespace;
        let mut case = Case {
            pod,
            node,
            notice,
            offer,
            workload: None,
            siblings: Rc::default(),
            services: services.matching(namespace, &pod.labels),
            budgets: Vec::new(),
            knowledge: Known::Yes(()),
        };
        self.queries.insert(Query::Budgets(namespace.clone()));
        let budgets = require(&mut case.knowledge, cache.budgets(namespace));
        let covering = budgets.into_iter().filter(|it| it.covers(&pod.labels));
        let pods = Vec::new;
        case.budgets = covering
            .map(|budget| {
                Rc::new(CoveringBudget {
                    budget,
                    pods: pods(),
                })
            })
            .collect();
        if let Some(id) = pod.workload() {
            self.queries.insert(Cache::query_for(&id));
            case.workload = require(&mut case.knowledge, cache.workload(&id));
        }
        if case.allows_replacement() {
            self.queries.insert(Query::Quotas(namespace.clone()));
            require(&mut case.knowledge, cache.quotas(namespace));
        }
        self.cases.push(case);
    }
}

/// Unwraps what is known, and notes what is not.
fn require<T: Default>(knowledge: &mut Known<()>, known: Known<T>) -> T {
    match known {
        Known::Yes(value) => return value,
        Known::NotYet if *knowledge == Known::Forbidden => {}
        Known::NotYet => *knowledge = Known::NotYet,
        Known::Forbidden => *knowledge = Known::Forbidden,
    }
    T::default()
}

/// The selectors whose pods a case needs, each with its namespace.
fn selectors_of<'a>(case: &Case<'a>) -> Vec<(&'a Name, &'a Selector)> {
    let of_workload = case.workload.map(|workload| &workload.selector);
    let of_budgets = case.budgets.iter().flat_map(|it| &it.budget.selector);
    let all = of_workload.into_iter().chain(of_budgets);
    all.map(|selector| (&case.pod.namespace, selector))
        .collect()
}

/// Finds the pods of each workload and each budget once, however many cases share it.
struct Relatives<'a, 'q> {
    cache: &'a Cache,
    pod_queries: &'q PodQueries,
    /// The pods of each query, in groups that have the same labels.
    alike: BTreeMap<&'q Query, Known<Vec<Vec<&'a WorkloadPod>>>>,
    of_workload: BTreeMap<&'a WorkloadId, Known<Rc<[&'a WorkloadPod]>>>,
    of_budget: BTreeMap<(&'a str, &'a str), Known<Option<Rc<CoveringBudget<'a>>>>>,
}

impl<'a> Relatives<'a, '_> {
    fn fill_in(&mut self, case: &mut Case<'a>) {
        let (cache, pod_queries) = (self.cache, self.pod_queries);
        let namespace = case.pod.namespace.as_str();
        let mut selected = |selector: &Selector| {
            let Some(query) = pod_queries.query_for(namespace, selector) else {
                return Known::NotYet;
            };
            let groups = self.alike.entry(query);
            let groups = groups.or_insert_with(|| cache.pods(query).map(group_by_labels));
            groups.as_ref().map(|groups| select(groups, selector))
        };
        if let Some(workload) = case.workload {
            let is_own = |pod: &&WorkloadPod| pod.belongs_to(&workload.id);
            let siblings = self.of_workload.entry(&workload.id).or_insert_with(|| {
                selected(&workload.selector).map(|pods| pods.into_iter().filter(is_own).collect())
            });
            case.siblings = require(&mut case.knowledge, siblings.clone());
        }
        for covering in &mut case.budgets {
            let budget = covering.budget;
            let filled = self.of_budget.entry((namespace, &budget.name));
            let filled = filled.or_insert_with(|| {
                let pods = budget
                    .selector
                    .as_ref()
                    .map_or(Known::NotYet, &mut selected);
                pods.map(|pods| Some(Rc::new(CoveringBudget { budget, pods })))
            });
            if let Some(filled) = require(&mut case.knowledge, filled.clone()) {
                *covering = filled;
            }
        }
    }
}

/// A query serves many workloads, and each one's selector is then tried once for each group.
fn group_by_labels(mut pods: Vec<&WorkloadPod>) -> Vec<Vec<&WorkloadPod>> {
    pods.sort_by_key(|pod| pod.labels.address());
    let groups = pods.chunk_by(|a, b| a.labels.address() == b.labels.address());
    groups.map(<[_]>::to_vec).collect()
}

/// The matching pods, in the order of their UIDs.
fn select<'a>(groups: &[Vec<&'a WorkloadPod>], selector: &Selector) -> Vec<&'a WorkloadPod> {
    let matching = groups.iter().filter(|it| selector.matches(&it[0].labels));
    let mut pods: Vec<_> = matching.flatten().copied().collect();
    pods.sort_by_key(|pod| &pod.uid);
    pods
}
