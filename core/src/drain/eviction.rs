//! Sends a pod's eviction, and decides when to retry it, resend it or delete the pod instead.

use std::time::Duration;

use super::deadline::Terms;
use super::item::Item;
use super::observed::Observed;
use super::pacing::Pacing;
use crate::action::{Action, Step};
use crate::pod::{Answer, Pod, PodTermination, Verb};
use crate::time::Moment;

/// An eviction that is unanswered for this long has stalled: a webhook may be hanging.
const STALLED_AFTER: Duration = Duration::from_secs(2);
/// After this long an unanswered eviction is sent again, since its connection may be dead. The wait
/// then doubles, since the API server may only be slow.
const RESEND_AFTER: Duration = Duration::from_secs(3);
/// The pause after a refusal or an error is a sixtieth of the time left, within these bounds.
const SHORTEST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct Evictions {
    pacing: Pacing,
}

impl Evictions {
    pub fn on_answer(
        &mut self,
        now: Moment,
        uid: &str,
        item: &mut Item,
        verb: Verb,
        answer: Answer,
    ) {
        if verb == Verb::Evict {
            // The answer to a resent eviction says nothing of those that were lost with the first.
            let succeeded = answer == Answer::Accepted && item.requests.evict.resent == 0;
            self.pacing.on_answer(now, uid, succeeded);
        }
        item.on_answer(now, verb, answer);
    }

    /// Notes if the pod's eviction has gone unanswered for too long.
    pub fn check_for_stall(&self, step: &mut Step, uid: &str, item: &mut Item, terms: &Terms) {
        // While other evictions under its budget succeed, this one is taken to be queued, and may
        // wait for up to half of the drain's time.
        let queued_until =
            (self.pacing.last_success(uid) + STALLED_AFTER).min(terms.window.halfway());
        if let Some(sent) = item.requests.evict.in_flight
            && step.reached(queued_until.max(sent + STALLED_AFTER))
        {
            item.on_eviction_stalled();
        }
    }

    /// Sends whatever is due for a pod that is still running. Returns whether it sent an eviction.
    pub fn poll(
        &mut self,
        step: &mut Step,
        pod: &Pod,
        item: &mut Item,
        seen: &Observed,
        terms: &Terms,
    ) -> bool {
        let now = step.now.mono;
        let grace = item.grace.granted(terms.window, now);
        let termination = || PodTermination {
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            grace,
        };
        if delete_is_due(step, item, terms) {
            item.requests.delete.on_sent(now, grace);
            step.act(Action::Delete(termination()));
        }
        let evicts = self.eviction_is_due(step, pod, item, terms)
            && self.pacing.admit(&mut step.alarm, pod, seen);
        if evicts {
            item.on_eviction_sent(now, grace);
            // This sets the alarm for an answer that never comes.
            step.reached(now + STALLED_AFTER);
            step.act(Action::Evict(termination()));
        }
        evicts
    }

    fn eviction_is_due(&self, step: &mut Step, pod: &Pod, item: &Item, terms: &Terms) -> bool {
        let requests = &item.requests;
        if let Some(sent) = requests.evict.in_flight {
            // While other evictions under its budget succeed, this one is only waiting for its turn,
            // and a second copy would spend a second allowance.
            let heard = self.pacing.last_success(&pod.uid).max(sent);
            let patience = RESEND_AFTER * (1 << requests.evict.resent.min(4));
            if !step.reached(heard + retry_pause(heard, terms).max(patience)) {
                return false;
            }
        }
        let budget_is_final = terms.pdb_override.delete_at(item.grace).is_none();
        let given_up =
            budget_is_final && requests.is_obstructed() && step.now.mono >= terms.verdict_at;
        requests.delete.in_flight.is_none()
            && !given_up
            && has_paused(step, requests.evict.last_failure, terms)
    }
}

fn delete_is_due(step: &mut Step, item: &Item, terms: &Terms) -> bool {
    let requests = &item.requests;
    let delete_at = terms.pdb_override.delete_at(item.grace);
    requests.is_obstructed()
        && delete_at.is_some_and(|at| step.reached(at))
        && requests.delete.in_flight.is_none()
        && has_paused(step, requests.delete.last_failure, terms)
}

fn has_paused(step: &mut Step, last_failure: Option<Moment>, terms: &Terms) -> bool {
    last_failure.is_none_or(|at| step.reached(at + retry_pause(at, terms)))
}

fn retry_pause(after: Moment, terms: &Terms) -> Duration {
    if after < terms.verdict_at {
        (terms.window.stop_by.since(after) / 60).clamp(SHORTEST_RETRY, LONGEST_RETRY)
    } else {
        LONGEST_RETRY
    }
}
