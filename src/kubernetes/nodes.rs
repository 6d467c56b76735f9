//! Reading and editing Nodes.

use std::collections::BTreeMap;

use lastcall_core::config::Config;
use lastcall_core::protocol::{
    ACK, Ack, ComingEvents, Edit, FIELD_MANAGER, Fence, HOLDS, Holds, KnownVm, Node, Notice,
    Stored, Taint, Turn,
};
use lastcall_core::selector::Labels;
use lastcall_core::text::segment;
use serde::Deserialize;
use serde_json::json;

use super::client::{ApiError, Kube};
use super::meta::{Condition, Meta};
use super::node_conditions;
use super::watch::Wire;

/// The labels that name a node's pool with Karpenter, on AKS, on EKS and on GKE.
const POOL_LABELS: [&str; 4] = [
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
];

pub async fn get(kube: &Kube, name: &str) -> Result<Node, ApiError> {
    kube.get::<WireNode>(&path(name)).await.map(Node::from)
}

pub async fn all(kube: &Kube) -> Result<Vec<Node>, ApiError> {
    super::list::<WireNode, Node>(kube, "/api/v1/nodes").await
}

/// The names of the config's node groups that apply to no Node.
pub async fn unused_groups(kube: &Kube, config: &Config) -> Result<Vec<String>, ApiError> {
    if config.group_names().is_empty() {
        return Ok(Vec::new());
    }
    let keep_labels = |all: &mut Vec<Labels>, node: WireNode| all.push(node.metadata.labels);
    let labels = super::list::for_each(kube, "/api/v1/nodes", keep_labels).await?;
    Ok(config.unused_groups(&labels))
}

/// Fails with 409 if the Node has changed since `edit` was worked out.
pub async fn edit(kube: &Kube, name: &str, edit: &Edit) -> Result<Node, ApiError> {
    let path = format!("{}?fieldManager={FIELD_MANAGER}", path(name));
    let written = kube.merge::<WireNode>(&path, &edit.to_patch()).await;
    written.map(Node::from)
}

/// As [`edit`], but if admission refuses the labels or taints, makes the rest of the edit.
pub async fn edit_as_allowed(kube: &Kube, name: &str, whole: &Edit) -> Result<Node, ApiError> {
    match (edit(kube, name, whole).await, whole.without_labels()) {
        (Err(error), Some(rest)) if error.is_refusal() => edit(kube, name, &rest).await,
        (result, _) => result,
    }
}

/// Makes the edit that `decide` works out, if any, working it out again after each conflict.
pub async fn update(
    kube: &Kube,
    node: &Node,
    decide: impl Fn(&Node) -> Option<Edit>,
) -> Result<Node, ApiError> {
    const ATTEMPTS: u32 = 10;
    let mut node = node.clone();
    let mut attempt = 1;
    while let Some(change) = decide(&node) {
        match edit_as_allowed(kube, &node.name, &change).await {
            Err(error) if error.is(409) && attempt < ATTEMPTS => attempt += 1,
            result => return result,
        }
        node = get(kube, &node.name).await?;
    }
    Ok(node)
}

/// Sets or clears the ack. Fails if the Node no longer has this UID.
pub async fn set_ack(
    kube: &Kube,
    name: &str,
    uid: &str,
    ack: Option<&Ack>,
) -> Result<Node, ApiError> {
    annotate(kube, name, uid, ACK, ack).await
}

/// Sets or clears the controller's answer about single pods. Fails if the Node no longer has this UID.
pub async fn set_holds(
    kube: &Kube,
    name: &str,
    uid: &str,
    holds: Option<&Holds>,
) -> Result<Node, ApiError> {
    annotate(kube, name, uid, HOLDS, holds).await
}

async fn annotate(
    kube: &Kube,
    name: &str,
    uid: &str,
    key: &str,
    value: Option<&impl serde::Serialize>,
) -> Result<Node, ApiError> {
    let text = value.map(|value| json!(value).to_string());
    let body = json!({"metadata": {"uid": uid, "annotations": {key: text}}});
    kube.merge::<WireNode>(&path(name), &body)
        .await
        .map(Node::from)
}

fn path(name: &str) -> String {
    format!("/api/v1/nodes/{}", segment(name))
}

/// The fields of a Node that lastcall reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WireNode {
    pub(super) metadata: Meta,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub allocatable: BTreeMap<String, String>,
    pub conditions: Vec<Condition>,
    addresses: Vec<Address>,
    volumes_in_use: Vec<String>,
    node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(rename = "systemUUID")]
    system_uuid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

impl Wire for WireNode {
    type Api = k8s_openapi::api::core::v1::Node;
    type View = Node;
}

impl From<WireNode> for Node {
    fn from(node: WireNode) -> Self {
        let WireNode {
            metadata: meta,
            spec,
            status,
        } = node;
        Self {
            notice: Stored::read(meta.annotations.notice.as_deref(), Notice::parse),
            ack: Stored::read(meta.annotations.ack.as_deref(), Ack::parse),
            holds: Stored::read(meta.annotations.holds.as_deref(), Holds::parse),
            vm: Stored::read(meta.annotations.vm.as_deref(), KnownVm::parse),
            fence: Stored::read(meta.annotations.fence.as_deref(), Fence::parse),
            boot_id: status.node_info.boot_id,
            system_uuid: status.node_info.system_uuid,
            events: Stored::read(meta.annotations.events.as_deref(), ComingEvents::parse),
            turn: Stored::read(meta.annotations.turn.as_deref(), Turn::parse),
            at_risk: status.conditions.iter().any(is_advisory),
            pool: POOL_LABELS
                .iter()
                .find_map(|key| meta.labels.get(key).cloned()),
            own_marks: meta.managed_fields.own_marks(&meta.labels),
            name: meta.name,
            uid: meta.uid,
            resource_version: meta.resource_version,
            labels: meta.labels,
            deleting: meta.deletion_timestamp.is_some(),
            unschedulable: spec.unschedulable,
            taints: spec.taints,
            is_on_another_cloud: spec
                .provider_id
                .as_deref()
                .is_some_and(|id| id.starts_with("aws:") || id.starts_with("gce:")),
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
            ready: status.conditions.iter().any(|c| c.affirms("Ready")),
            conditions: node_conditions::read(&status.conditions),
            addresses: status
                .addresses
                .iter()
                .filter(|address| address.r#type == "InternalIP")
                .filter_map(|address| address.address.parse().ok())
                .collect(),
            volumes_in_use: status.volumes_in_use,
        }
    }
}

/// AKS's node-problem-detector sets one condition for a Preempt and for an advisory alike.
fn is_advisory(condition: &Condition) -> bool {
    let message = condition.message.as_deref().unwrap_or_default();
    condition.affirms("PreemptionScheduled")
        && message
            .to_ascii_lowercase()
            .contains("spotrebalancerecommendation")
}
