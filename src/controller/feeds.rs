//! The watches on Nodes and on `PreemptScheduled` Events, and the writes to Nodes.

use std::time::Duration;

use jiff::Timestamp;
use lastcall_core::controller::{Input, Patch, Patched, Preemption};
use lastcall_core::protocol::{ACK, DRAINING, Node};
use lastcall_core::text::segment;
use serde::Deserialize;
use serde_json::json;

use super::driver::Driver;
use crate::kubernetes::nodes::{self, WireNode};
use crate::kubernetes::watch::{self, Change, Scope, Wire};
use crate::kubernetes::{ApiError, Kube, Meta};

/// A mark that goes unseen for longer is not worth acting on.
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// A dead watch is replaced 5 s after this. The new one resumes, so it costs no list.
const NODE_WATCH_SECONDS: u32 = 10;

/// Watches for ever, and logs a fault once. `emit` never gets `Change::Failed`.
pub async fn follow<W: Wire>(kube: Kube, scope: Scope, mut emit: impl FnMut(Change<W::View>)) {
    let scope = Scope {
        longest_retry: Some(LONGEST_RETRY),
        ..scope
    };
    let kind = <W::Api as k8s_openapi::Resource>::URL_PATH_SEGMENT;
    let mut failing = false;
    let report = move |change| match change {
        Change::Failed(error) => {
            if !std::mem::replace(&mut failing, true) {
                tracing::error!("cannot watch {kind}: {error}");
            }
        }
        change => {
            // A role that may list but not watch fails after every list.
            failing &= matches!(change, Change::Listed(_));
            emit(change);
        }
    };
    watch::run::<W>(kube, scope, report).await;
}

/// Events wait for the Nodes that they are about.
pub async fn nodes_and_events(kube: Kube, driver: Driver) {
    let listed = tokio::sync::Notify::new();
    let scope = Scope {
        watch_seconds: Some(NODE_WATCH_SECONDS),
        ..Scope::default()
    };
    let nodes = follow::<LeanWire>(kube.clone(), scope, |change| match change {
        Change::Listed(nodes) => {
            driver.feed(Input::Nodes(nodes.into_iter().map(|lean| lean.0).collect()));
            listed.notify_one();
        }
        Change::Applied(node) => driver.feed(Input::Node(node.0)),
        Change::Deleted(node) => driver.feed(Input::NodeDeleted(node.0)),
        Change::Failed(_) => {}
    });
    let announce = |event: Announced| event.0.map(|it| driver.feed(Input::Preemption(it)));
    let scope = Scope::fields("reason=PreemptScheduled,involvedObject.kind=Node");
    let events = async {
        listed.notified().await;
        follow::<WireEvent>(kube.clone(), scope, |change| match change {
            Change::Listed(events) => events.into_iter().filter_map(announce).for_each(drop),
            Change::Applied(event) => drop(announce(event)),
            Change::Deleted(_) | Change::Failed(_) => {}
        })
        .await;
    };
    tokio::join!(nodes, events);
}

pub async fn patch(kube: &Kube, name: &str, patch: &Patch) -> Patched {
    let written = match patch {
        Patch::Edit(edit) => nodes::edit(kube, name, edit).await,
        Patch::Ack { uid, ack } => {
            let text = ack.as_ref().map(|ack| json!(ack).to_string());
            let body = json!({"metadata": {"uid": uid, "annotations": {ACK: text}}});
            let path = format!("/api/v1/nodes/{}", segment(name));
            kube.merge::<WireNode>(&path, &body).await.map(Node::from)
        }
    };
    let result = match written {
        Ok(node) => Ok(Patched::Written(lean(node))),
        Err(error) if error.is(409) => nodes::get(kube, name)
            .await
            .map(lean)
            .map(Patched::Conflict),
        Err(error) => Err(error),
    };
    result.unwrap_or_else(|error: ApiError| Patched::Failed(error.to_string()))
}

/// Drops what no decision reads. Labels are most of a cached Node's size.
fn lean(node: Node) -> Node {
    let added = node.notice.get().map(|notice| &notice.added.labels);
    let is_needed = |key: &String| key == DRAINING || added.is_some_and(|a| a.contains_key(key));
    let labels = node.labels.into_iter().filter(|(key, _)| is_needed(key));
    Node {
        labels: labels.collect(),
        volumes_in_use: Vec::new(),
        ..node
    }
}

#[derive(Clone, Debug, Deserialize)]
struct LeanWire(WireNode);

struct Lean(Node);

impl Wire for LeanWire {
    type Api = k8s_openapi::api::core::v1::Node;
    type View = Lean;
}

impl From<LeanWire> for Lean {
    fn from(wire: LeanWire) -> Self {
        Self(lean(wire.0.into()))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireEvent {
    metadata: Meta,
    involved_object: Involved,
    message: String,
    last_timestamp: Option<String>,
    event_time: Option<String>,
    series: Option<Series>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Involved {
    name: String,
    uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    last_observed_time: Option<String>,
}

struct Announced(Option<Preemption>);

impl Wire for WireEvent {
    type Api = k8s_openapi::api::core::v1::Event;
    type View = Announced;
}

impl From<WireEvent> for Announced {
    fn from(event: WireEvent) -> Self {
        let repeated = event.series.and_then(|series| series.last_observed_time);
        let times = [repeated, event.last_timestamp, event.event_time];
        let seen = times
            .iter()
            .flatten()
            .filter_map(|time| time.parse::<Timestamp>().ok())
            .max();
        let Involved { name, uid } = &event.involved_object;
        // Anyone may create Events in a namespace of their own, but a Node's are in `default`.
        let seen = seen.filter(|_| event.metadata.namespace == "default");
        Self(seen.and_then(|seen| Preemption::from_event(name, uid, &event.message, seen)))
    }
}
