//! The objects that a forecast is made from.

use std::time::Duration;

use crate::workloads::{Budget, Quota, ServiceIndex, Workload, WorkloadPod};

#[derive(Default)]
pub struct Objects {
    /// These must include every pod in the namespaces of the node's own pods.
    pub pods: Vec<PodFacts>,
    /// There is no list if the Deployments could not be read.
    pub deployments: Option<Vec<Workload>>,
    pub services: ServiceIndex,
    pub budgets: Vec<BudgetState>,
    /// Each quota comes with its namespace.
    pub quotas: Vec<(String, Quota)>,
}

/// A pod as the controller sees it, and what a forecast needs besides.
#[derive(Clone, Debug, Default)]
pub struct PodFacts {
    pub pod: WorkloadPod,
    /// The pod's phase is `Pending`.
    pub is_pending: bool,
    /// The time from the pod's start until it last became Ready.
    pub ready_after: Option<Duration>,
}

/// A PodDisruptionBudget, with the fields that the API server judges an eviction by.
#[derive(Clone, Debug, Default)]
pub struct BudgetState {
    pub namespace: String,
    pub budget: Budget,
    pub current_healthy: u32,
    pub desired_healthy: u32,
    /// `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    pub always_allows_unready: bool,
}

impl BudgetState {
    pub(super) fn id(&self) -> (&str, &str) {
        (&self.namespace, &self.budget.name)
    }
}
