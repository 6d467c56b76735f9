//! The Leases by which kubelets show that they are alive.

use std::time::Duration;

use lastcall_core::fence::Heartbeat;
use lastcall_core::text::segment;
use serde::Deserialize;

use super::client::{ApiError, Kube};
use super::watch::Wire;

pub const NAMESPACE: &str = "kube-node-lease";
const DEFAULT_SECONDS: u64 = 40;

/// A node's Lease, which has no heartbeat until it has been renewed once.
pub struct NodeLease {
    pub node: String,
    pub heartbeat: Option<Heartbeat>,
}

/// Reads the Lease as it is now. A request with no `resourceVersion` is never served stale.
pub async fn get(kube: &Kube, node: &str) -> Result<NodeLease, ApiError> {
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
    let path = format!("{leases}/{}", segment(node));
    kube.get::<WireLease>(&path).await.map(NodeLease::from)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireLease {
    metadata: Name,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Name {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    renew_time: Option<String>,
    lease_duration_seconds: Option<i64>,
}

impl Wire for WireLease {
    type Api = k8s_openapi::api::coordination::v1::Lease;
    type View = NodeLease;
}

impl From<WireLease> for NodeLease {
    fn from(WireLease { metadata, spec }: WireLease) -> Self {
        let seconds = spec.lease_duration_seconds.and_then(|s| s.try_into().ok());
        let renewed = spec.renew_time.and_then(|time| time.parse().ok());
        Self {
            node: metadata.name,
            heartbeat: renewed.map(|renewed| Heartbeat {
                renewed,
                duration: Duration::from_secs(seconds.unwrap_or(DEFAULT_SECONDS)),
            }),
        }
    }
}
