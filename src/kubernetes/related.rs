//! The Services, budgets and volumes that bear on how a pod is stopped.

use lastcall_core::pod::{Pdb, Selection};
use lastcall_core::selector::{Labels, Selector};
use serde::Deserialize;
use serde_json::Value;

use super::watch::Wire;
use super::{ApiError, Kube, Meta, segment};

/// The field selector for the Services that can make a pod a serving one.
pub const LOAD_BALANCERS: &str = "spec.type=LoadBalancer";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WireService {
    metadata: Meta,
    spec: ServiceSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    r#type: String,
    external_traffic_policy: String,
    selector: Labels,
}

pub struct Service {
    pub uid: String,
    /// The pods that the load balancer reaches only through their own node.
    pub serving: Option<Selection>,
}

impl Wire for WireService {
    type Api = k8s_openapi::api::core::v1::Service;
    type View = Service;
}

impl From<WireService> for Service {
    fn from(WireService { metadata, spec }: WireService) -> Self {
        let local = spec.r#type == "LoadBalancer" && spec.external_traffic_policy == "Local";
        Self {
            uid: metadata.uid,
            serving: (local && !spec.selector.is_empty()).then(|| Selection {
                namespace: metadata.namespace,
                selector: spec.selector.into(),
            }),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WireBudget {
    metadata: Meta,
    spec: BudgetSpec,
    status: BudgetStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct BudgetSpec {
    selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: i64,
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

pub async fn budgets(kube: &Kube, namespaces: &[String]) -> Result<Vec<Pdb>, ApiError> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<WireBudget>,
    }
    let list = async |namespace: &String| {
        let path = format!("/apis/policy/v1/namespaces/{}", segment(namespace));
        // From the API server's cache: a moment's staleness does no harm here.
        (kube.get::<List>(&format!("{path}/poddisruptionbudgets?resourceVersion=0"))).await
    };
    let lists = futures_util::future::try_join_all(namespaces.iter().map(list)).await?;
    let all = lists.into_iter().flat_map(|list| list.items);
    Ok(all.filter_map(WireBudget::into_budget).collect())
}

/// How the volume of the claim `namespace/name` ends in a Node's `status.volumesInUse`.
/// It is empty for a kind of volume that is never listed there.
pub async fn volume_handle(kube: &Kube, claim: &str) -> Result<String, ApiError> {
    let (namespace, name) = claim.split_once('/').unwrap_or_default();
    let (namespace, name) = (segment(namespace), segment(name));
    let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}");
    let claim: Value = kube.get(&path).await?;
    let Some(volume) = claim["spec"]["volumeName"].as_str() else {
        return Ok(String::new());
    };
    let path = format!("/api/v1/persistentvolumes/{}", segment(volume));
    let spec = &kube.get::<Value>(&path).await?["spec"];
    let handle = (spec["csi"]["volumeHandle"].as_str()).or(spec["azureDisk"]["diskURI"].as_str());
    Ok(handle.unwrap_or_default().to_owned())
}
