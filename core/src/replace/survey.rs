//! Gathers what the rules need to know of each pod on a draining node, and which watches that takes.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::case::{Case, CoveringBudget, require};
use super::fleet::Fleet;
use super::relatives::Relatives;
use crate::name::Name;
use crate::selector::{Selector, SelectorIndex};
use crate::workloads::{Budget, Cache, Known, PodQueries, Query, Reader, Service, ServiceIndex};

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

/// The selectors whose pods a case needs, each with its namespace.
fn selectors_of<'a>(case: &Case<'a>) -> Vec<(&'a Name, &'a Selector)> {
    let of_workload = case.workload.map(|workload| &workload.selector);
    let of_budgets = case.budgets.iter().flat_map(|it| &it.budget.selector);
    let all = of_workload.into_iter().chain(of_budgets);
    all.map(|selector| (&case.pod.namespace, selector))
        .collect()
}
