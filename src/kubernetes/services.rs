//! Reads Services.

use lastcall_core::pod::Selection;
use lastcall_core::selector::Labels;
use lastcall_core::workloads;
use serde::Deserialize;

use super::intern;
use super::meta::Meta;
use super::watch::Wire;

/// The field selector for the Services that can make a pod a serving one.
pub const LOAD_BALANCERS: &str = "spec.type=LoadBalancer";

/// The fields of a Service that lastcall reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WireService {
    pub metadata: Meta,
    pub(super) spec: ServiceSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServiceSpec {
    r#type: String,
    external_traffic_policy: String,
    selector: Labels,
    load_balancer_class: Option<String>,
    publish_not_ready_addresses: bool,
    pub traffic_distribution: Option<String>,
}

impl WireService {
    /// Whether a load balancer reaches the Service's pods only through their own nodes.
    pub fn is_local(&self) -> bool {
        self.spec.r#type == "LoadBalancer" && self.spec.external_traffic_policy == "Local"
    }

    /// Whether the cloud's own load balancer serves it, and not one chosen by `loadBalancerClass`.
    pub fn uses_cloud_load_balancer(&self) -> bool {
        self.spec.load_balancer_class.is_none()
    }
}

/// A Service as a drain sees it.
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
    fn from(service: WireService) -> Self {
        let local = service.is_local();
        let WireService { metadata, spec } = service;
        Self {
            uid: metadata.uid,
            serving: (local && !spec.selector.is_empty()).then(|| Selection {
                namespace: metadata.namespace,
                selector: spec.selector.into(),
            }),
        }
    }
}

impl From<&WireService> for workloads::ServiceSpec {
    fn from(service: &WireService) -> Self {
        let spec = &service.spec;
        // Kubernetes ignores the selector of an `ExternalName` Service.
        let has_selector = !spec.selector.is_empty() && spec.r#type != "ExternalName";
        Self {
            namespace: intern::name(&service.metadata.namespace),
            name: intern::name(&service.metadata.name),
            selector: has_selector.then(|| spec.selector.clone().into()),
            is_local: service.is_local(),
            publishes_unready: spec.publish_not_ready_addresses,
        }
    }
}
