//! Turns the reconcilers' observations into Events.

use lastcall_core::controller::{Observation, PodRef, PodStep};
use lastcall_core::protocol::{AckResult, TurnState, TurnWait};

use crate::kubernetes::events::{Event, Subject};

/// The Event for an observation, if it has one. In mode `none` every
/// ack is `skipped`, which is not worth an Event.
pub fn event(observation: Observation, uses_azure: bool) -> Option<Event> {
    const FAILED: &str = "LoadBalancerAdminStateUpdateFailed";
    const GIVEN_UP: &str = "TurnGivenUp";
    let (node, reason, message) = match observation {
        Observation::Acked {
            node,
            result,
            message,
            ..
        } if uses_azure => match result {
            AckResult::Down => (node, "LoadBalancerAdminStateDown", message),
            AckResult::Skipped => (node, "LoadBalancerAdminStateSkipped", message),
            AckResult::Failed | AckResult::Unknown => (node, FAILED, message),
        },
        Observation::Restored { node, pool } => (
            node,
            "LoadBalancerAdminStateNone",
            format!("Back in {pool}"),
        ),
        Observation::Retrying { node, message } => (node, FAILED, format!("{message}; retrying")),
        Observation::NoticeExpired { node } => (
            node,
            "NoticeExpired",
            "Removed an expired notice and its marks".into(),
        ),
        Observation::Pod { pod, step } => return Some(about_pod(pod, &step)),
        Observation::Turn {
            node,
            turn: Some(turn),
        } => {
            let reason = match turn.state {
                TurnState::Draining => "TurnStarted",
                TurnState::Approved => "TurnApproved",
                _ if turn.waits_for == Some(TurnWait::Retry) => GIVEN_UP,
                _ => "WaitingForTurn",
            };
            (node, reason, format!("The node {turn}"))
        }
        _ => return None,
    };
    Some(Event {
        about: Subject::Node {
            name: node.name,
            uid: node.uid,
        },
        warning: reason == FAILED || reason == GIVEN_UP,
        reason,
        message,
    })
}

fn about_pod(pod: PodRef, step: &PodStep) -> Event {
    Event {
        about: Subject::Pod {
            namespace: pod.namespace,
            name: pod.name,
            uid: pod.uid,
        },
        warning: matches!(step, PodStep::NotReplaced(_)),
        reason: match step {
            PodStep::Released => "Released",
            PodStep::PutBack => "PutBack",
            PodStep::Removed => "ReleasedPodRemoved",
            PodStep::NotReplaced(_) => "NotReplacedFirst",
        },
        message: step.to_string(),
    }
}
