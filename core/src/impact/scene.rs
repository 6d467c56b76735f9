//! The cluster at one moment, as all measurements see it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::protocol::Node;
use crate::workloads::{
    Cache, Fingerprint, Known, PodQueries, Query, Reader, ServiceIndex, Workload, WorkloadId,
    WorkloadPod,
};

/// How near a node under notice is to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doom {
    Coming,
    /// The VM may be off, although Kubernetes still takes its pods for Ready.
    Overdue,
}

pub struct Scene<'a> {
    pub(super) cache: &'a Cache,
    pub(super) services: &'a ServiceIndex,
    /// The pod watches, which measurements share with each other and with the replacer.
    pub(super) open: &'a mut PodQueries,
    pub(super) node: &'a dyn Fn(&str) -> Option<&'a Node>,
    pub(super) doomed: HashMap<Fingerprint, Doom>,
    /// Each query's Ready pods are sorted by workload once, however many measurements share it.
    ready: BTreeMap<Query, Known<Vec<&'a WorkloadPod>>>,
}

impl<'a> Scene<'a> {
    pub fn new(
        cache: &'a Cache,
        services: &'a ServiceIndex,
        open: &'a mut PodQueries,
        node: &'a dyn Fn(&str) -> Option<&'a Node>,
    ) -> Self {
        Self {
            cache,
            services,
            open,
            node,
            doomed: HashMap::new(),
            ready: BTreeMap::new(),
        }
    }

    pub fn services(&self) -> &'a ServiceIndex {
        self.services
    }

    /// The queries for these workloads and, as far as the workloads are known, for their pods.
    pub fn queries_for<'i>(
        &mut self,
        ids: impl Iterator<Item = &'i WorkloadId>,
    ) -> BTreeSet<Query> {
        let (cache, mut queries) = (self.cache, BTreeSet::new());
        let selectors = ids.filter_map(|id| {
            queries.insert(Cache::query_for(id));
            let workload = cache.workload(id).ok()??;
            Some((&workload.id.namespace, &workload.selector))
        });
        let mut of_pods = self.open.cover(Reader::Impact, selectors, cache);
        queries.append(&mut of_pods);
        queries
    }

    pub(super) fn ready_pods(&mut self, workload: &Workload) -> Known<Vec<&'a WorkloadPod>> {
        let id = &workload.id;
        let Some(query) = self.open.query_for(&id.namespace, &workload.selector) else {
            return Known::NotYet;
        };
        let ready = self.ready.entry(query.clone()).or_insert_with(|| {
            self.cache.pods(query).map(|mut pods| {
                pods.retain(|pod| pod.is_ready());
                pods.sort_by_cached_key(|pod| pod.workload_name());
                pods
            })
        });
        ready.as_ref().map(|pods| {
            let before =
                pods.partition_point(|pod| pod.workload_name() < Some((id.kind, &id.name)));
            let own = pods[before..].iter().take_while(|pod| pod.belongs_to(id));
            own.copied().collect()
        })
    }

    /// Whether the pod's node is Ready and not draining.
    pub(super) fn is_safe(&self, pod: &WorkloadPod) -> bool {
        (self.node)(&pod.node).is_some_and(|node| node.ready && !node.is_marked())
    }
}
