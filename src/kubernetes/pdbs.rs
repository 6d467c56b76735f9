//! Reads PodDisruptionBudgets.

use futures_util::{StreamExt, TryStreamExt, stream};
use lastcall_core::forecast::BudgetState;
use lastcall_core::pod::{Pdb, Selection};
use lastcall_core::selector::Selector;
use lastcall_core::text::segment;
use lastcall_core::workloads::Budget;
use serde::Deserialize;

use super::client::{ApiError, Kube};
use super::meta::Meta;
use super::watch::Wire;

/// A node can have pods of a hundred namespaces, whose lists must not crowd out its evictions.
const LISTS_AT_ONCE: usize = 4;

/// The fields of a PodDisruptionBudget that lastcall reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WireBudget {
    metadata: Meta,
    spec: BudgetSpec,
    status: BudgetStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    unhealthy_pod_eviction_policy: Option<String>,
    selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
}

impl WireBudget {
    /// A budget with no selector covers nothing.
    pub fn into_budget(self) -> Option<Pdb> {
        Some(Pdb {
            name: self.metadata.name,
            pods: Selection {
                namespace: self.metadata.namespace,
                selector: self.spec.selector?,
            },
            allowed: self.status.disruptions_allowed.try_into().unwrap_or(0),
        })
    }
}

impl Wire for WireBudget {
    type Api = k8s_openapi::api::policy::v1::PodDisruptionBudget;
    type View = Budget;
}

impl From<WireBudget> for Budget {
    fn from(budget: WireBudget) -> Self {
        Self {
            name: budget.metadata.name,
            selector: budget.spec.selector,
            allowed: budget.status.disruptions_allowed.try_into().unwrap_or(0),
        }
    }
}

impl From<WireBudget> for BudgetState {
    fn from(budget: WireBudget) -> Self {
        let policy = budget.spec.unhealthy_pod_eviction_policy.as_deref();
        Self {
            namespace: budget.metadata.namespace.clone(),
            current_healthy: budget.status.current_healthy.try_into().unwrap_or(0),
            desired_healthy: budget.status.desired_healthy.try_into().unwrap_or(0),
            always_allows_unready: policy.is_some_and(|it| it.eq_ignore_ascii_case("AlwaysAllow")),
            budget: budget.into(),
        }
    }
}

/// Lists the PodDisruptionBudgets of these namespaces.
pub async fn budgets(kube: &Kube, namespaces: &[String]) -> Result<Vec<Pdb>, ApiError> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<WireBudget>,
    }
    let list = async |namespace: &String| {
        let path = format!("/apis/policy/v1/namespaces/{}", segment(namespace));
        // The API server's cache answers this list. A moment's staleness does no harm here.
        let path = format!("{path}/poddisruptionbudgets?resourceVersion=0");
        kube.get::<List>(&path).await
    };
    let requests: Vec<_> = namespaces.iter().map(list).collect();
    let lists: Vec<_> = stream::iter(requests)
        .buffered(LISTS_AT_ONCE)
        .try_collect()
        .await?;
    let all = lists.into_iter().flat_map(|list| list.items);
    Ok(all.filter_map(WireBudget::into_budget).collect())
}
