//! Reads and writes the conditions that take a pod out of its Services' endpoints.

use http::Method;
use lastcall_core::pod::Answer;
use lastcall_core::readiness::{Change, GATE, Gate, Readiness, ReadinessWrite, WITHDRAWN};
use lastcall_core::text::segment;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::Kube;
use super::meta::Condition;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    condition_type: String,
}

pub fn read(gates: &[ReadinessGate], conditions: &[Condition]) -> Readiness {
    let find = |kind: &str| conditions.iter().find(|c| c.r#type == kind);
    let is_declared = gates.iter().any(|gate| gate.condition_type == GATE);
    let gate = match find(GATE) {
        _ if !is_declared => Gate::Undeclared,
        None => Gate::Unset,
        Some(condition) if condition.affirms(GATE) => Gate::Open,
        Some(_) => Gate::Closed,
    };
    let is_ours = |ready: &Condition| !ready.affirms("Ready") && ready.reason == WITHDRAWN;
    let made_unready = find("Ready").is_some_and(is_ours)
        && conditions.iter().any(|c| c.affirms("ContainersReady"));
    Readiness { gate, made_unready }
}

pub async fn write(kube: &Kube, write: &ReadinessWrite) -> Answer {
    let conditions = match write.change {
        Change::MakeUnready => vec![withdrawn("Ready")],
        Change::MakeReady => vec![serving("Ready")],
        Change::CloseGate => vec![withdrawn(GATE), withdrawn("Ready")],
        Change::OpenGate => vec![serving(GATE)],
    };
    let patch = json!({"metadata": {"uid": write.uid}, "status": {"conditions": conditions}});
    let (namespace, name) = (segment(&write.namespace), segment(&write.name));
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/status");
    let strategic = "application/strategic-merge-patch+json";
    let reply = kube.send::<IgnoredAny>(Method::PATCH, &path, strategic, Some(&patch));
    match reply.await {
        Ok(_) => Answer::Accepted,
        // A namesake has another UID, which the patch then seems to change.
        Err(error) if error.is_not_found() || error.message.contains("metadata.uid") => {
            Answer::NotFound
        }
        Err(error) if matches!(error.status, Some(400 | 403 | 422)) => {
            Answer::Refused(error.to_string())
        }
        Err(error) => Answer::Failed(error.to_string()),
    }
}

fn withdrawn(kind: &str) -> Value {
    let message = "The node is going away, so the pod has left its Services' endpoints.";
    json!({"type": kind, "status": "False", "reason": WITHDRAWN, "message": message, "lastTransitionTime": now()})
}

fn serving(kind: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": null, "message": null, "lastTransitionTime": now()})
}

fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
