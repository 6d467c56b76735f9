//! The cluster at one moment, as all measurements see it.

use std::collections::{BTreeMap, HashMap};

use crate::protocol::Node;
use crate::workloads::{
    Cache, Fingerprint, Known, PodQueries, Query, ServiceIndex, WorkloadId, WorkloadPod,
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
    /// Watches that are open for another purpose. A measurement shares them where it can.
    pub(super) open: &'a PodQueries,
    pub(super) node: &'a dyn Fn(&str) -> Option<&'a Node>,
    pub(super) doomed: HashMap<Fingerprint, Doom>,
    /// Each query's Ready pods are sorted by workload once, however many measurements share it.
    ready: BTreeMap<Query, BTreeMap<WorkloadId, Vec<&'a WorkloadPod>>>,
}

impl<'a> Scene<'a> {
    pub fn new(
        cache: &'a Cache,
        services: &'a ServiceIndex,
        open: &'a PodQueries,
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

    pub(super) fn ready_pods(
        &mut self,
        query: &Query,
        id: &WorkloadId,
    ) -> Known<Vec<&'a WorkloadPod>> {
        if !self.ready.contains_key(query) {
            let pods = match self.cache.pods(query) {
                Known::Yes(pods) => pods,
                unknown => return unknown,
            };
            let by_workload = self.ready.entry(query.clone()).or_default();
            for pod in pods.into_iter().filter(|pod| pod.is_ready()) {
                if let Some(workload) = pod.workload() {
                    by_workload.entry(workload).or_default().push(pod);
                }
            }
        }
        let pods = self.ready.get(query).and_then(|all| all.get(id));
        Known::Yes(pods.cloned().unwrap_or_default())
    }

    /// Whether the pod's node is Ready and not draining.
    pub(super) fn is_safe(&self, pod: &WorkloadPod) -> bool {
        (self.node)(&pod.node).is_some_and(|node| node.ready && !node.is_marked())
    }
}
