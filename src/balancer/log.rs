//! Writes the reconcilers' observations to the log.

use lastcall_core::controller::Observation;

pub fn log(observation: &Observation) {
    match observation {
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
        Observation::NoticeWritten { node } => {
            tracing::info!(node = node.name, "marked, for a PreemptScheduled Event");
        }
        Observation::NoticeExpired { node } => {
            tracing::info!(node = node.name, "cleared an expired notice")
        }
        Observation::Pod { pod, step } => {
            tracing::info!(namespace = pod.namespace, pod = pod.name, "{step}");
        }
        Observation::Turn { node, turn } => match turn {
            Some(turn) => tracing::info!(node = node.name, event = turn.event_id, "{turn}"),
            None => tracing::info!(node = node.name, "is done with its turn"),
        },
        Observation::Problem(message) => tracing::warn!("{message}"),
        // A retry is logged once for all nodes, as a problem. A deleted Node ends its record.
        Observation::Retrying { .. } | Observation::NodeDeleted { .. } => {}
    }
}
