//! The requests of a fence: marking a Node not ready, and finding and removing its pods.

use http::Method;
use jiff::Timestamp;
use lastcall_core::fence::{Lookup, Pod, Toleration};
use lastcall_core::protocol::{FENCE, FIELD_MANAGER, Fence, Node};
use lastcall_core::text::segment;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::{ApiError, Kube};
use super::meta::Meta;
use super::nodes::WireNode;

const STRATEGIC: &str = "application/strategic-merge-patch+json";
/// The reason in every condition that a fence writes. The chart's admission policy looks for it.
const REASON: &str = "NodeFenced";
const HASH: &str = "pod-template-hash";

/// Fails with 409 unless the Node still has this version.
pub async fn mark_not_ready(
    kube: &Kube,
    node: &str,
    resource_version: &str,
    fence: &Fence,
) -> Result<Node, ApiError> {
    let patch = json!({
        "metadata": {
            "resourceVersion": resource_version,
            "annotations": {FENCE: json!(fence).to_string()},
        },
        "status": {"conditions": [condition("Ready", "False")], "volumesInUse": null},
    });
    let node = segment(node);
    let path = format!("/api/v1/nodes/{node}/status?fieldManager={FIELD_MANAGER}");
    let written = kube.send::<WireNode>(Method::PATCH, &path, STRATEGIC, Some(&patch));
    written.await.map(Node::from)
}

pub async fn pods_on(kube: &Kube, node: &str) -> Result<Vec<Pod>, ApiError> {
    let fields = segment(&super::pods::on_node(node));
    super::list::<WirePod, Pod>(kube, &format!("/api/v1/pods?fieldSelector={fields}")).await
}

pub async fn find(kube: &Kube, lookup: &Lookup) -> Result<Vec<Pod>, ApiError> {
    let (namespace, kind, selector) = match lookup {
        Lookup::Name { namespace, name } => (namespace, "field", format!("metadata.name={name}")),
        Lookup::Template {
            namespace, hash, ..
        } => (namespace, "label", format!("{HASH}={hash}")),
    };
    let (namespace, selector) = (segment(namespace), segment(&selector));
    let path = format!("/api/v1/namespaces/{namespace}/pods?{kind}Selector={selector}");
    super::list::<WirePod, Pod>(kube, &path).await
}

/// Takes the pod out of its endpoints. `DisruptionTarget` lets a Job tell that it did not fail.
pub async fn set_unready(kube: &Kube, pod: &Pod, is_removed: bool) -> Result<(), ApiError> {
    let mut conditions = vec![condition("Ready", "False")];
    conditions.extend(is_removed.then(|| condition("DisruptionTarget", "True")));
    let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": conditions}});
    let path = path(pod) + "/status";
    unless_gone(
        kube.send(Method::PATCH, &path, STRATEGIC, Some(&patch))
            .await,
    )
}

pub async fn force_delete(kube: &Kube, pod: &Pod) -> Result<(), ApiError> {
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}});
    let path = path(pod);
    let reply = kube.send(Method::DELETE, &path, "application/json", Some(&options));
    unless_gone(reply.await)
}

/// A pod that has gone, or whose name another pod now has, needs nothing more.
fn unless_gone(reply: Result<IgnoredAny, ApiError>) -> Result<(), ApiError> {
    let is_replaced = |error: &ApiError| {
        (error.is(409) && error.message.contains("UID"))
            || (error.is(422) && error.message.contains("metadata.uid"))
    };
    match reply {
        Err(error) if !error.is_not_found() && !is_replaced(&error) => Err(error),
        _ => Ok(()),
    }
}

fn path(pod: &Pod) -> String {
    let namespace = segment(&pod.namespace);
    format!("/api/v1/namespaces/{namespace}/pods/{}", segment(&pod.name))
}

fn condition(kind: &str, status: &str) -> Value {
    json!({
        "type": kind,
        "status": status,
        "reason": REASON,
        "message": "lastcall has proof that the node's VM is off.",
        "lastTransitionTime": format!("{:.0}", Timestamp::now()),
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePod {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<String>,
}

impl From<WirePod> for Pod {
    fn from(pod: WirePod) -> Self {
        let meta = pod.metadata;
        let mut conditions = pod.status.conditions.into_iter();
        let ready = conditions.find(|c| c.r#type == "Ready" && c.status == "True");
        let owner = meta.owner_references.iter().find(|owner| owner.controller);
        let namespace = meta.namespace.clone();
        let lookup = owner.and_then(|owner| match owner.kind.as_str() {
            "StatefulSet" => Some(Lookup::Name {
                namespace,
                name: meta.name.clone(),
            }),
            "ReplicaSet" => Some(Lookup::Template {
                namespace,
                hash: meta.labels.get(HASH)?.clone(),
                owner: owner.uid.clone(),
            }),
            _ => None,
        });
        Self {
            tolerations: pod.spec.tolerations,
            is_mirror: meta.annotations.mirror.is_some(),
            terminating: meta.deletion_timestamp.is_some(),
            force_deleted: meta.deletion_grace_period_seconds == Some(0),
            ready: ready.is_some(),
            ready_since: ready.and_then(|c| c.last_transition_time?.parse().ok()),
            lookup,
            namespace: meta.namespace,
            name: meta.name,
            uid: meta.uid,
        }
    }
}
