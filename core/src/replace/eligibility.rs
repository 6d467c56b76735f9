//! Whether a pod may be released: two copies of it must be allowed to run, and the second must help.

use crate::selector::Selector;
use crate::workloads::{
    Budget, Quota, ServiceSpec, Strategy, TEMPLATE_HASH, Workload, WorkloadKind, WorkloadPod,
};

/// Why a pod's replacement is not started first.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is not a Deployment's pod")]
    NotOfDeployment,
    #[error("it is not Ready")]
    NotReady,
    #[error("no Service or PodDisruptionBudget selects it")]
    NotSelected,
    #[error("its Deployment wants no replicas")]
    ScaledToZero,
    #[error("its Deployment's strategy is `Recreate`")]
    Recreate,
    #[error("its Deployment has `maxSurge: 0`")]
    NoSurge,
    #[error("it mounts a PersistentVolumeClaim writable")]
    WritableClaim,
    #[error("its template allows this node only")]
    Pinned,
    #[error("a Service or a PodDisruptionBudget selects it by `pod-template-hash`")]
    SelectedByHash,
    #[error("its ReplicaSet cannot create pods")]
    CannotCreate,
    #[error("the ResourceQuota {0} has no room for a second copy")]
    FullQuota(String),
}

/// The objects that bear on one pod's release.
pub struct Surroundings<'a> {
    pub workload: Option<&'a Workload>,
    /// The Services that select the pod.
    pub services: &'a [&'a ServiceSpec],
    /// The budgets that cover the pod.
    pub budgets: &'a [&'a Budget],
    /// The quotas of the pod's namespace.
    pub quotas: &'a [Quota],
}

pub fn check(pod: &WorkloadPod, around: &Surroundings) -> Result<(), Refusal> {
    let is_its_deployment = |workload: &&Workload| {
        workload.id.kind == WorkloadKind::Deployment && workload.selector.matches(&pod.labels)
    };
    let deployment = around.workload.filter(is_its_deployment);
    let deployment = deployment.ok_or(Refusal::NotOfDeployment)?;
    let of_services = around.services.iter().map(|service| &service.selector);
    let of_budgets = around.budgets.iter().map(|budget| &budget.selector);
    let mut selectors = of_services.chain(of_budgets).flatten();
    let is_full = |quota: &&Quota| {
        quota.counts(&pod.usage, &pod.priority_class) && !quota.has_room_for(&pod.usage)
    };

    let refusal = if !pod.is_ready() {
        Refusal::NotReady
    } else if around.services.is_empty() && around.budgets.is_empty() {
        Refusal::NotSelected
    } else if deployment.replicas == 0 {
        Refusal::ScaledToZero
    } else if deployment.strategy == Strategy::Recreate {
        Refusal::Recreate
    } else if matches!(deployment.strategy, Strategy::Rolling { max_surge: 0, .. }) {
        Refusal::NoSurge
    } else if pod.has_writable_claim {
        Refusal::WritableClaim
    } else if deployment.pins_node {
        Refusal::Pinned
    } else if selectors.any(mentions_hash) || mentions_hash(&deployment.selector) {
        Refusal::SelectedByHash
    } else if let Some(quota) = around.quotas.iter().find(is_full) {
        Refusal::FullQuota(quota.name.clone())
    } else if deployment.cannot_create_pods {
        Refusal::CannotCreate
    } else {
        return Ok(());
    };
    Err(refusal)
}

fn mentions_hash(selector: &Selector) -> bool {
    selector.0.iter().any(|wanted| wanted.key == TEMPLATE_HASH)
}
