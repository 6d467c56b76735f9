//! Reads Nodes, Services and EndpointSlices into what the topology rules need.

use std::cmp::Ordering;

use lastcall_core::name::Name;
use lastcall_core::protocol::{DRAINING, HOST_ID, Notice, OTHER_DRAINERS_TAINTS};
use lastcall_core::topology::{Cluster, Endpoint, Family, Host, Node, Routing, Service};
use serde::Deserialize;

use super::client::{ApiError, Kube};
use super::endpoint_slices::{WireEndpoint, WireSlice};
use super::export_file::Object;
use super::intern::{self, Interner};
use super::list::list;
use super::meta::Condition;
use super::nodes::WireNode;
use super::quantity::millis;
use super::services::WireService;

/// What `Objects` reads, as `kubectl get` takes it.
pub const RESOURCES: &str = "nodes,services,endpointslices";

const SPOT_LABELS: [&str; 6] = [
    "eks.amazonaws.com/capacityType",
    "cloud.google.com/gke-provisioning",
    "kubernetes.azure.com/scalesetpriority",
    "kubernetes.azure.com/priority",
    "karpenter.sh/capacity-type",
    "node.kubernetes.io/lifecycle",
];
/// GKE, Cluster API and OpenShift put these on Spot machines alone, so their values do not matter.
const INTERRUPTIBLE_LABELS: [&str; 4] = [
    "cloud.google.com/gke-spot",
    "cloud.google.com/gke-preemptible",
    "cluster.x-k8s.io/interruptible",
    "machine.openshift.io/interruptible-instance",
];

/// The endpoints on one node mostly look alike, whatever their Services.
static ENDPOINTS: Interner<Endpoint> = Interner::new();

/// The objects that the topology rules read, from a cluster or from an export.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    pub nodes: Vec<Node>,
    pub services: Vec<Service>,
    pub slices: Vec<Slice>,
    /// Why the Services could not be listed.
    pub refusal: Option<String>,
}

/// An EndpointSlice as the topology rules see it.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub uid: String,
    namespace: Name,
    service: Name,
    family: Family,
}

impl Slice {
    /// The namespace and the name of the slice's Service.
    pub fn owner(&self) -> (&str, &str) {
        (&self.namespace, &self.service)
    }

    pub fn order(&self, other: &Self) -> Ordering {
        let own = (self.owner(), &self.family.address_type, &self.uid);
        own.cmp(&(other.owner(), &other.family.address_type, &other.uid))
    }
}

impl Objects {
    /// Someone who may list only Nodes still gets the rules about those.
    pub async fn list(kube: &Kube) -> Result<Self, ApiError> {
        let mut objects = Self {
            nodes: list::<WireNode, _>(kube, "/api/v1/nodes").await?,
            ..Self::default()
        };
        objects.list_services(kube, "").await?;
        Ok(objects)
    }

    /// `scope` is `/namespaces/NAME`, or empty for all namespaces.
    pub(super) async fn list_services(&mut self, kube: &Kube, scope: &str) -> Result<(), ApiError> {
        let services = format!("/api/v1{scope}/services");
        let slices = format!("/apis/discovery.k8s.io/v1{scope}/endpointslices");
        let lists = tokio::try_join!(
            list::<WireService, _>(kube, &services),
            list::<WireSlice, _>(kube, &slices),
        );
        match lists {
            Ok(lists) => (self.services, self.slices) = lists,
            Err(error) if error.is(403) => self.refusal = Some(error.to_string()),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Adds an object from an export. Other kinds are ignored.
    pub fn add(&mut self, object: &Object) -> Result<(), String> {
        match object.kind {
            "Node" => {
                let node: WireNode = object.parse()?;
                check_cpu(&node)?;
                self.nodes.push(node.into());
            }
            "Service" => self.services.push(object.parse::<WireService>()?.into()),
            "EndpointSlice" => self.slices.push(object.parse::<WireSlice>()?.into()),
            _ => {}
        }
        Ok(())
    }

    pub fn into_cluster(mut self) -> Cluster {
        self.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let missing = |kind| format!("no {kind} were given; export {RESOURCES}");
        let services = match self.refusal {
            Some(refusal) => Err(refusal),
            // Every cluster has at least the API server's own.
            None if self.services.is_empty() => Err(missing("Services")),
            None if self.slices.is_empty() => Err(missing("EndpointSlices")),
            None => {
                let mut services = self.services;
                services.retain(|service| !is_api_server(service));
                services.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
                self.slices.sort_by(Slice::order);
                services
                    .iter_mut()
                    .for_each(|service| join(service, &self.slices));
                Ok(services)
            }
        };
        Cluster {
            nodes: self.nodes,
            services,
        }
    }
}

/// The API server's endpoints never have a node or a zone, and it has rules of its own.
pub fn is_api_server(service: &Service) -> bool {
    (&*service.namespace, &*service.name) == ("default", "kubernetes")
}

/// Gives a Service its endpoints. `slices` has those of all Services, sorted by [`Slice::order`].
pub fn join(service: &mut Service, slices: &[Slice]) {
    let owner = (&*service.namespace, &*service.name);
    let own = &slices[slices.partition_point(|slice| slice.owner() < owner)..];
    let own = &own[..own.partition_point(|slice| slice.owner() == owner)];
    let families = own.chunk_by(|a, b| a.family.address_type == b.family.address_type);
    service.families = Vec::with_capacity(families.clone().count());
    service.families.extend(families.map(family));
}

/// Puts together one Service's slices of one address type, of which there is at least one.
fn family(slices: &[Slice]) -> Family {
    let mut family = slices[0].family.clone();
    if slices.len() > 1 {
        let all = || slices.iter().map(|slice| &slice.family);
        family.foreign = all().all(|it| it.foreign);
        family.endpoints = all().flat_map(|it| it.endpoints.iter().cloned()).collect();
    }
    family
}

fn filled(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// Refuses a CPU quantity that only an edited file can hold.
fn check_cpu(node: &WireNode) -> Result<(), String> {
    match node.status.allocatable.get("cpu") {
        Some(cpu) if millis(cpu).is_none() => {
            Err("status.allocatable.cpu is not a quantity such as 4 or 3860m".into())
        }
        _ => Ok(()),
    }
}

impl From<WireNode> for Node {
    fn from(node: WireNode) -> Self {
        Self::from(&node)
    }
}

impl From<&WireNode> for Node {
    fn from(node: &WireNode) -> Self {
        let WireNode {
            metadata,
            spec,
            status,
        } = node;
        let labels = &metadata.labels;
        let annotations = &metadata.annotations;
        let label = |key: &str| filled(labels.get(key).cloned());
        let role = |role: &str| labels.contains_key(&format!("node-role.kubernetes.io/{role}"));
        let says_spot = |key: &&str| {
            labels
                .get(key)
                .is_some_and(|v| v.eq_ignore_ascii_case("spot"))
        };
        let is_ready = |c: &Condition| {
            c.r#type.eq_ignore_ascii_case("ready") && c.status.eq_ignore_ascii_case("true")
        };
        Self {
            region: label("topology.kubernetes.io/region"),
            zone: label("topology.kubernetes.io/zone"),
            host: host(label(HOST_ID), annotations.host_moved.as_deref()),
            control_plane: role("control-plane") || role("master"),
            etcd: role("etcd"),
            spot: SPOT_LABELS.iter().any(says_spot)
                || INTERRUPTIBLE_LABELS
                    .iter()
                    .any(|key| labels.contains_key(key)),
            ready: status.conditions.iter().any(is_ready),
            // A bare cordon does not count: it stops no pod, and some clusters keep one on the
            // control plane.
            draining: labels.contains_key(DRAINING)
                || annotations
                    .notice
                    .as_deref()
                    .is_some_and(|text| Notice::parse(text).is_ok())
                || metadata.deletion_timestamp.is_some()
                || spec.taints.iter().any(|taint| {
                    taint.key == DRAINING || OTHER_DRAINERS_TAINTS.contains(&&*taint.key)
                }),
            cpu_millis: status
                .allocatable
                .get("cpu")
                .and_then(|cpu| millis(cpu))
                .unwrap_or(0),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
        }
    }
}

fn host(label: Option<String>, moved: Option<&str>) -> Host {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Moved {
        host_id: String,
    }
    match (label, moved.map(serde_json::from_str::<Moved>)) {
        (None, _) => Host::Unlabelled,
        (Some(id), None) => Host::Known(id),
        (Some(id), Some(Ok(moved))) if moved.host_id != id => Host::Known(id),
        (Some(_), Some(_)) => Host::Stale,
    }
}

impl From<WireService> for Service {
    fn from(WireService { metadata, spec }: WireService) -> Self {
        let namespace = metadata.namespace_or_default().into();
        let annotations = metadata.annotations;
        let waived = annotations.waived_rules();
        // As in Kubernetes: the older annotation wins, and either wins over the field.
        let mode = annotations.topology_hints.or(annotations.topology_mode);
        Self {
            routing: match (mode.as_deref(), spec.traffic_distribution.as_deref()) {
                (Some("Auto" | "auto"), _) => Routing::Auto,
                (_, Some("PreferClose" | "PreferSameZone" | "PreferSameNode")) => Routing::SameZone,
                _ => Routing::Anywhere,
            },
            namespace,
            waived,
            name: metadata.name,
            uid: metadata.uid,
            families: Vec::new(),
        }
    }
}

impl From<WireSlice> for Slice {
    fn from(slice: WireSlice) -> Self {
        let service = intern::name(slice.service().unwrap_or_default());
        let namespace = intern::name(slice.metadata.namespace_or_default());
        let labels = slice.metadata.labels;
        let endpoint = |wire: WireEndpoint| {
            let ready = wire.conditions.ready.unwrap_or(true);
            (ready || wire.conditions.terminating == Some(true)).then(|| Endpoint {
                node: filled(wire.node_name).as_deref().map(intern::name),
                zone: filled(wire.zone).as_deref().map(intern::name),
                leaving: !ready,
                hint: wire
                    .hints
                    .for_zones
                    .into_iter()
                    .next()
                    .map(|zone| intern::name(&zone.name)),
            })
        };
        let manager = labels.get("endpointslice.kubernetes.io/managed-by");
        Self {
            uid: slice.metadata.uid,
            namespace,
            service,
            family: Family {
                address_type: intern::name(&slice.address_type),
                foreign: manager.is_some_and(|name| name != "endpointslice-controller.k8s.io"),
                endpoints: slice
                    .endpoints
                    .into_iter()
                    .flatten()
                    .filter_map(endpoint)
                    .map(|endpoint| ENDPOINTS.share(endpoint))
                    .collect(),
            },
        }
    }
}

#[cfg(test)]
mod tests;
