//! Gathers what the rules need to know of each pod on a draining node, and which watches that takes.

use std::collections::BTreeSet;
use std::rc::Rc;

use jiff::Timestamp;

use super::fleet::Fleet;
use super::relatives::Relatives;
use crate::name::Name;
use crate::protocol::{Node, Notice, PodAdvice, PodOffer};
use crate::selector::{Selector, SelectorIndex};
use crate::time::Alarm;
use crate::workloads::{
    Budget, Cache, Fingerprint, Known, PodQueries, Query, Reader, Service, ServiceIndex, Workload,
    WorkloadPod,
};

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
    let (mut cases, mut queries) = (Vec::new(), BTreeSet::new());
    for name in nodes {
        let query = Query::PodsOnNode(name.into());
        let pods = cache.pods(&query).ok().unwrap_or_default().into_iter();
        let node = fleet.node(name);
        cases.extend(pods.filter_map(|pod| Case::of(pod, node)));
        queries.insert(query);
    }
    // The indexes of a wave would be large, so only one namespace's exist at a time.
    let mut by_namespace = Vec::from_iter(&mut cases);
    by_namespace.sort_by_key(|case| &case.pod.traits.namespace);
    let is_same = |a: &&mut Case, b: &&mut Case| a.pod.namespace == b.pod.namespace;
    for cases in by_namespace.chunk_by_mut(is_same) {
        let name = &cases[0].pod.traits.namespace;
        queries.insert(Query::Budgets(name.clone()));
        let mut namespace = Namespace::read(name, cache, services);
        for case in cases {
            namespace.surround(case, cache, &mut queries);
        }
    }
    let selectors = by_namespace.iter().flat_map(|case| selectors_of(case));
    queries.extend(pod_queries.cover(Reader::Replacer, selectors, cache));
    for cases in by_namespace.chunk_by_mut(is_same) {
        let mut relatives = Relatives::new(cache, pod_queries);
        cases.iter_mut().for_each(|case| relatives.fill_in(case));
    }
    Survey { cases, queries }
}

impl<'a> Case<'a> {
    /// The case of a pod that needs one, with none of its surroundings yet.
    fn of(pod: &'a WorkloadPod, node: Option<&'a Node>) -> Option<Self> {
        let notice = node.and_then(|node| node.notice.get());
        let offer = notice.and_then(|notice| notice.pods.as_ref()?.get(&pod.uid).copied());
        let was_changed = pod.is_released() || pod.notification != Default::default();
        // A pod that has been evicted is still surveyed. That keeps its workload's watches open.
        let is_being_stopped = notice.is_some() && !pod.is_active();
        let is_needed = offer.is_some() || is_being_stopped || was_changed && pod.is_active();
        is_needed.then(|| Self {
            pod,
            node,
            notice,
            offer,
            workload: None,
            siblings: Rc::default(),
            services: Vec::new(),
            budgets: Vec::new(),
            knowledge: Known::Yes(()),
        })
    }
}

/// What all cases of one namespace need, which is looked up once.
struct Namespace<'a> {
    services: SelectorIndex<'a, Service>,
    budgets: Known<SelectorIndex<'a, Budget>>,
    /// The quotas are read only once a pod may be replaced.
    quotas: Option<Known<()>>,
}

impl<'a> Namespace<'a> {
    fn read(name: &'a Name, cache: &'a Cache, services: &'a ServiceIndex) -> Self {
        let entry = |budget: &'a Budget| Some((&**name, budget.selector.as_ref()?, budget));
        let index = |all: Vec<_>| SelectorIndex::new(all.into_iter().filter_map(entry));
        Self {
            services: services.selectors(name),
            budgets: cache.budgets(name).map(index),
            quotas: None,
        }
    }

    fn surround(&mut self, case: &mut Case<'a>, cache: &'a Cache, queries: &mut BTreeSet<Query>) {
        let (name, labels) = (&case.pod.namespace, &case.pod.labels);
        case.services = self.services.matching(name, labels);
        let budgets = self.budgets.as_ref().map(|it| it.matching(name, labels));
        let mut budgets = require(&mut case.knowledge, budgets);
        budgets.sort_by_key(|budget| &budget.name);
        let unfilled = |budget| {
            let pods = Vec::new();
            Rc::new(CoveringBudget { budget, pods })
        };
        case.budgets = budgets.into_iter().map(unfilled).collect();
        if let Some(id) = case.pod.workload() {
            queries.insert(Cache::query_for(&id));
            case.workload = require(&mut case.knowledge, cache.workload(&id));
        }
        if case.allows_replacement() {
            let quotas = self.quotas.get_or_insert_with(|| {
                queries.insert(Query::Quotas(name.clone()));
                cache.quotas(name).map(drop)
            });
            require(&mut case.knowledge, *quotas);
        }
    }
}

/// Unwraps what is known, and notes what is not.
pub(super) fn require<T: Default>(knowledge: &mut Known<()>, known: Known<T>) -> T {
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
