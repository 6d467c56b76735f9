//! Finds the pods of each workload and each budget once, however many cases share it.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;

use super::case::{Case, CoveringBudget, require};
use crate::selector::{Operator, Selector};
use crate::workloads::{Cache, Known, PodQueries, Query, WorkloadId, WorkloadPod};

pub struct Relatives<'a, 'q> {
    cache: &'a Cache,
    pod_queries: &'q PodQueries,
    indexes: BTreeMap<&'q Query, Known<PodIndex<'a>>>,
    of_workload: BTreeMap<&'a WorkloadId, Known<Rc<[&'a WorkloadPod]>>>,
    of_budget: BTreeMap<(&'a str, &'a str), Known<Option<Rc<CoveringBudget<'a>>>>>,
}

impl<'a, 'q> Relatives<'a, 'q> {
    pub fn new(cache: &'a Cache, pod_queries: &'q PodQueries) -> Self {
        Self {
            cache,
            pod_queries,
            indexes: BTreeMap::new(),
            of_workload: BTreeMap::new(),
            of_budget: BTreeMap::new(),
        }
    }

    pub fn fill_in(&mut self, case: &mut Case<'a>) {
        let namespace = case.pod.namespace.as_str();
        let mut selected = |selector: &'a Selector| {
            let Some(query) = self.pod_queries.query_for(namespace, selector) else {
                return Known::NotYet;
            };
            let index = self.indexes.entry(query);
            let index = index.or_insert_with(|| self.cache.pods(query).map(PodIndex::new));
            index.as_ref().map(|index| index.select(selector))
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

/// The pods of one query, which serves many workloads. Replicas have the same labels, so a selector
/// is tried once for each group of them, and only on the groups that have a label that it demands.
struct PodIndex<'a> {
    groups: Vec<Vec<&'a WorkloadPod>>,
    with_label: HashMap<(&'a str, &'a str), Vec<usize>>,
}

impl<'a> PodIndex<'a> {
    fn new(pods: Vec<&'a WorkloadPod>) -> Self {
        let mut groups = HashMap::<_, Vec<_>>::default();
        for pod in pods {
            groups.entry(pod.labels.address()).or_default().push(pod);
        }
        let groups = Vec::from_iter(groups.into_values());
        let mut with_label = HashMap::<_, Vec<_>>::default();
        for (number, group) in groups.iter().enumerate() {
            for (key, value) in group[0].labels.iter() {
                with_label
                    .entry((&**key, &**value))
                    .or_default()
                    .push(number);
            }
        }
        Self { groups, with_label }
    }

    /// The matching pods, in an order that stays the same.
    fn select(&self, selector: &'a Selector) -> Vec<&'a WorkloadPod> {
        let demands = selector.0.iter().filter_map(|it| match &it.values[..] {
            [value] if it.operator == Operator::In => Some((&*it.key, &**value)),
            _ => None,
        });
        let groups_with = |label| self.with_label.get(&label).map_or(&[][..], Vec::as_slice);
        let candidates = match demands.map(groups_with).min_by_key(|it| it.len()) {
            Some(numbers) => numbers.iter().map(|number| &self.groups[*number]).collect(),
            None => Vec::from_iter(&self.groups),
        };
        let matching = candidates
            .into_iter()
            .filter(|it| selector.matches(&it[0].labels));
        let mut pods: Vec<_> = matching.flatten().copied().collect();
        pods.sort_by_key(|pod| &pod.uid);
        pods
    }
}
