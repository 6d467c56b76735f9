//! The controller's advice about single pods, and the short wait for its first answer.

use std::time::Duration;

use super::deadline::Terms;
use super::observed::Observed;
use super::window::LONG_NOTICE;
use crate::config::Settings;
use crate::protocol::{Holds, Notice, PodAdvice};
use crate::time::Moment;

/// How long a pod waits for the first answer. Without one, the drain goes on as if there were no controller.
const FIRST_ANSWER_WAIT: Duration = Duration::from_millis(1200);
/// With minutes in hand, the wait also outlasts a change of leader, as when the leader's own node drains.
const PATIENT_WAIT: Duration = Duration::from_secs(5);
/// That wait starts once the offer is on the Node. A stalled API server may put that off by this much.
const UNSHOWN_WAIT: Duration = Duration::from_secs(25);

#[derive(Clone, Debug, Default)]
pub struct Advice {
    /// When the drain first had pods to offer.
    offered_at: Option<Moment>,
    /// When the offer was first seen on the Node, where a controller can read it.
    shown_at: Option<Moment>,
    /// The controller's last answer for this drain. It stands if the annotation is later lost or garbled.
    answer: Option<Holds>,
}

impl Advice {
    /// Follows the answer to the drain with this id.
    pub fn poll(&mut self, now: Moment, seen: &Observed, id: &str, standalone: bool) {
        if seen.pods_heard.is_some() && !standalone {
            self.offered_at.get_or_insert(now);
            let has_offer = |notice: &Notice| notice.id == id && notice.pods.is_some();
            // A preview has no Node, and takes the write to need no time.
            if seen.node.is_none() || seen.notice().is_some_and(has_offer) {
                self.shown_at.get_or_insert(now);
            }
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
    pub fn awaited_until(&self, terms: &Terms, settings: &Settings) -> Option<Moment> {
        // On a short notice, nothing waits for a controller that `ack.required` says may not exist.
        let expects_controller = settings.ack.required || terms.window.length() >= LONG_NOTICE;
        let offered_at = self
            .offered_at
            .filter(|_| self.answer.is_none() && expects_controller)?;
        let is_patient = settings.ack.required && terms.pace_until().is_some();
        if !is_patient {
            return Some(offered_at + FIRST_ANSWER_WAIT);
        }
        let latest = offered_at + UNSHOWN_WAIT;
        Some(self.shown_at.map_or(latest, |at| at.min(latest)) + PATIENT_WAIT)
    }
}
