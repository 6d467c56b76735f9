//! The machine's notes as log lines and as Events on the Node.

use lastcall_core::controller::Observation;
use lastcall_core::protocol::AckResult;

use crate::kubernetes::events::{Event, Subject};

pub fn log(note: &Observation) {
    match note {
        Observation::Acked {
            node,
            result,
            message,
            latency,
        } => {
            let ms = latency.map(|latency| latency.as_millis() as u64);
            tracing::info!(node = node.name, %result, latency_ms = ms, "acked: {message}");
        }
        Observation::Restored { node, pool } => {
            tracing::info!(node = node.name, "back in pool {pool}")
        }
        Observation::Edited { node, marked: true } => {
            tracing::info!(node = node.name, "marked, for a PreemptScheduled Event");
        }
        Observation::Edited { node, .. } => {
            tracing::info!(node = node.name, "cleared an expired notice")
        }
        Observation::Problem(message) => tracing::warn!("{message}"),
        // The first is logged once for all nodes, as a problem, and the second as the record's end.
        Observation::Retrying { .. } | Observation::NodeDeleted { .. } => {}
    }
}

/// In mode `none` every ack is `skipped`, which is not worth an Event.
pub fn event(note: Observation, uses_azure: bool) -> Option<Event> {
    const FAILED: &str = "LoadBalancerAdminStateUpdateFailed";
    let (node, reason, message) = match note {
        Observation::Acked {
            node,
            result,
            message,
            ..
        } if uses_azure => match result {
            AckResult::Down => (node, "LoadBalancerAdminStateDown", message),
            AckResult::Skipped => (node, "LoadBalancerAdminStateSkipped", message),
            AckResult::Failed => (node, FAILED, message),
        },
        Observation::Restored { node, pool } => (
            node,
            "LoadBalancerAdminStateNone",
            format!("Back in {pool}"),
        ),
        Observation::Retrying { node, message } => (node, FAILED, format!("{message}; retrying")),
        Observation::Edited {
            node,
            marked: false,
        } => (
            node,
            "NoticeExpired",
            "Removed an expired notice and its marks".into(),
        ),
        _ => return None,
    };
    Some(Event {
        about: Subject::Node {
            name: node.name,
            uid: node.uid,
        },
        warning: reason == FAILED,
        reason,
        message,
    })
}
