//! Reads and writes the standard conditions in a Node's status.

use http::Method;
use jiff::Timestamp;
use lastcall_core::conditions::{Change, TYPES};
use lastcall_core::protocol::NodeCondition;
use lastcall_core::text::{clip, segment};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::{ApiError, Kube};
use super::meta::Condition;

pub(super) fn read(all: &[Condition]) -> Vec<NodeCondition> {
    let standard = all.iter().filter(|it| TYPES.contains(&it.r#type.as_str()));
    let read = |it: &Condition| NodeCondition {
        kind: it.r#type.clone(),
        is_true: it.affirms(&it.r#type),
        reason: clip(&it.reason, 100),
        message: clip(it.message.as_deref().unwrap_or_default(), 200),
    };
    standard.map(read).collect()
}

/// A strategic merge goes by each condition's type, so it cannot undo a write of the kubelet's.
pub async fn write(kube: &Kube, name: &str, uid: &str, changes: &[Change]) -> Result<(), ApiError> {
    let now = format!("{:.0}", Timestamp::now());
    let conditions: Vec<_> = changes.iter().map(|change| entry(change, &now)).collect();
    let body = json!({"metadata": {"uid": uid}, "status": {"conditions": conditions}});
    let path = format!("/api/v1/nodes/{}/status", segment(name));
    let kind = "application/strategic-merge-patch+json";
    let written = kube.send::<IgnoredAny>(Method::PATCH, &path, kind, Some(&body));
    written.await.map(drop)
}

fn entry(change: &Change, now: &str) -> Value {
    match change {
        Change::Remove(kind) => json!({"type": kind, "$patch": "delete"}),
        Change::Set {
            condition,
            is_transition,
        } => {
            let mut entry = json!({
                "type": condition.kind,
                "status": if condition.is_true { "True" } else { "False" },
                "reason": condition.reason,
                "message": condition.message,
                "lastHeartbeatTime": now,
            });
            if *is_transition {
                entry["lastTransitionTime"] = now.into();
            }
            entry
        }
    }
}
