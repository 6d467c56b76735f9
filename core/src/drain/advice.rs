//! The controller's advice about single pods, and the short wait for its first answer.

use std::time::Duration;

use super::observed::Observed;
use super::window::Window;
use crate::config::Settings;
use crate::protocol::{Holds, PodAdvice};
use crate::time::Moment;

/// How long a pod waits for the first answer. Without one, the drain goes on as if there were no controller.
const FIRST_ANSWER_WAIT: Duration = Duration::from_millis(1200);
/// On a shorter notice than this, nothing waits for a controller that `ack.required` says may not exist.
const LONG_NOTICE: Duration = Duration::from_mins(2);

#[derive(Clone, Debug, Default)]
pub struct Advice {
    /// When the drain first had pods to offer.
    offered_at: Option<Moment>,
    /// The controller's last answer for this drain. It stands if the annotation is later lost or garbled.
    answer: Option<Holds>,
}

impl Advice {
    /// Follows the answer to the drain with this id.
    pub fn poll(&mut self, now: Moment, seen: &Observed, id: &str, standalone: bool) {
        if seen.pods_heard.is_some() && !standalone {
            self.offered_at.get_or_insert(now);
        }
        let on_node = seen.node.as_ref().and_then(|node| node.holds.get());
        if seen.node_gone {
            // With no Node, nothing can lift a hold.
            self.answer = Some(Holds::default());
        } else if let Some(answer) = on_node.filter(|answer| answer.id == id)
            && self.answer.as_ref() != Some(answer)
        {
            self.answer = Some(answer.clone());
        }
    }

    /// Takes `answer` once the wait for a first one is over. Until then, it says when that will be.
    pub fn assume(&mut self, now: Moment, answer: impl FnOnce() -> Holds) -> Option<Moment> {
        let due = self.offered_at? + FIRST_ANSWER_WAIT;
        if now < due {
            return Some(due);
        }
        self.answer.get_or_insert_with(answer);
        None
    }

    /// Whether the notice has an offer of pods.
    pub fn is_requested(&self) -> bool {
        self.offered_at.is_some()
    }

    pub fn about(&self, uid: &str) -> PodAdvice {
        let advice = self.answer.as_ref().and_then(|answer| answer.pods.get(uid));
        advice.copied().unwrap_or_default()
    }

    /// Until when a pod that the controller might hold waits for its first answer, if it has to.
    pub fn awaited_until(&self, window: Window, settings: &Settings) -> Option<Moment> {
        let expects_controller = settings.ack.required || window.length() >= LONG_NOTICE;
        let offered_at = self
            .offered_at
            .filter(|_| self.answer.is_none() && expects_controller)?;
        Some(offered_at + FIRST_ANSWER_WAIT)
    }
}
