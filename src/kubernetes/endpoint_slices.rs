//! Reads EndpointSlices.

use lastcall_core::time::Moment;
use lastcall_core::workloads::{Endpoint, EndpointSlice, Fingerprint};
use serde::Deserialize;

use super::intern;
use super::meta::Meta;
use super::watch::Wire;

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// The fields of an EndpointSlice that lastcall reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WireSlice {
    pub metadata: Meta,
    pub address_type: String,
    pub(super) endpoints: Option<Vec<WireEndpoint>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireEndpoint {
    pub conditions: Conditions,
    pub node_name: Option<String>,
    pub zone: Option<String>,
    pub hints: Hints,
    target_ref: TargetRef,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct TargetRef {
    uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Conditions {
    pub ready: Option<bool>,
    pub terminating: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Hints {
    pub for_zones: Vec<ForZone>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct ForZone {
    pub name: String,
}

impl Wire for WireSlice {
    type Api = k8s_openapi::api::discovery::v1::EndpointSlice;
    type View = Self;
}

impl WireSlice {
    /// The name of the Service that the slice belongs to.
    pub fn service(&self) -> Option<&str> {
        self.metadata.labels.get(SERVICE_NAME).map(String::as_str)
    }

    pub fn is_headless(&self) -> bool {
        self.metadata
            .labels
            .contains_key("service.kubernetes.io/headless")
    }

    /// The endpoints that are ready and not terminating. An absent `ready` means ready.
    fn serving(&self) -> impl Iterator<Item = &WireEndpoint> {
        self.endpoints
            .iter()
            .flatten()
            .filter(|e| e.conditions.ready != Some(false) && e.conditions.terminating != Some(true))
    }

    pub fn serving_nodes(&self) -> impl Iterator<Item = &str> {
        self.serving()
            .filter_map(|endpoint| endpoint.node_name.as_deref())
    }
}

impl From<&WireSlice> for EndpointSlice {
    fn from(slice: &WireSlice) -> Self {
        let endpoint = |endpoint: &WireEndpoint| Endpoint {
            pod: Fingerprint::of(&endpoint.target_ref.uid),
            node: Fingerprint::of(endpoint.node_name.as_deref().unwrap_or_default()),
            since: Moment(0),
        };
        Self {
            namespace: intern::name(&slice.metadata.namespace),
            name: slice.metadata.name.as_str().into(),
            service: intern::name(slice.service().unwrap_or_default()),
            ready: slice.serving().map(endpoint).collect(),
        }
    }
}
