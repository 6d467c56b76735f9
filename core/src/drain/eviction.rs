//! Sends a pod's eviction, and decides when to retry it, resend it or delete the pod instead.

use std::time::Duration;

use super::deadline::Terms;
use super::item::Item;
use super::observed::Observed;
use super::pacing::Pacing;
use super::request_limit::RequestLimit;
use super::requests::{Attempts, EvictionState};
use crate::action::{Action, Step};
use crate::pod::{Answer, Pod, PodTermination, Verb};
use crate::time::Moment;

/// Evictions that have met only silence or errors for this long have stalled.
const STALLED_AFTER: Duration = Duration::from_secs(2);
/// An unanswered request is resent no sooner than this, since its connection may be dead. The wait then
/// doubles, since the API server may only be slow.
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

    /// Notes if the evictions of a running pod have got nowhere for too long.
    pub fn check_for_stall(&self, step: &mut Step, uid: &str, item: &mut Item, terms: &Terms) {
        // While other evictions under its budget succeed, this one is taken to be queued, and may
        // wait for up to half of the drain's time.
        let queued_until =
            (self.pacing.last_success(uid) + STALLED_AFTER).min(terms.window.halfway());
        if !item.requests.is_obstructed()
            && let Some(first) = item.first_request()
            && step.reached(queued_until.max(first + STALLED_AFTER))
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
        limit: &mut RequestLimit,
    ) -> bool {
        let now = step.now.mono;
        let grace = terms.granted(item.grace, now);
        let termination = || PodTermination {
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            grace,
        };
        if delete_is_due(step, pod, item, terms) && limit.has_room(&pod.uid, Verb::Delete) {
            item.requests.delete.on_sent(now, grace);
            limit.on_sent(now, &pod.uid, Verb::Delete);
            step.act(Action::Delete(termination()));
            // This sets the alarm for an answer that never comes.
            step.reached(now + RESEND_AFTER);
        }
        let evicts = self.eviction_is_due(step, pod, item, terms)
            && limit.has_room(&pod.uid, Verb::Evict)
            && self.pacing.admit(&mut step.alarm, pod, seen);
        if evicts {
            item.on_eviction_sent(now, grace);
            limit.on_sent(now, &pod.uid, Verb::Evict);
            step.act(Action::Evict(termination()));
            step.reached(now + STALLED_AFTER);
        }
        evicts
    }

    fn eviction_is_due(&self, step: &mut Step, pod: &Pod, item: &Item, terms: &Terms) -> bool {
        let requests = &item.requests;
        let delete_at = terms.pdb_override.delete_at(pod, item.wishes.as_deref());
        if let Some(sent) = requests.evict.in_flight {
            // If both copies arrive, they spend two of a budget's allowances. So there is no second
            // one while others under the budget succeed, nor while the pod can afford to wait.
            let heard = self.pacing.last_success(&pod.uid).max(sent);
            let override_time = item.grace.override_time(terms.window);
            let needed = delete_at.map_or(override_time, |at| at.min(override_time)) - RESEND_AFTER;
            if !step.reached(needed.max(heard + resend_wait(&requests.evict))) {
                return false;
            }
        }
        let refusal_is_final = requests.state == EvictionState::Refused && delete_at.is_none();
        let given_up = refusal_is_final && step.now.mono >= terms.verdict_at;
        requests.delete.in_flight.is_none()
            && !given_up
            && has_paused(step, requests.evict.last_failure, terms)
    }
}

fn delete_is_due(step: &mut Step, pod: &Pod, item: &Item, terms: &Terms) -> bool {
    let attempts = &item.requests.delete;
    let resend_at = attempts.in_flight.map(|sent| sent + resend_wait(attempts));
    item.requests.is_obstructed()
        && terms
            .pdb_override
            .delete_at(pod, item.wishes.as_deref())
            .is_some_and(|at| step.reached(at))
        && resend_at.is_none_or(|at| step.reached(at))
        && has_paused(step, attempts.last_failure, terms)
}

fn resend_wait(attempts: &Attempts) -> Duration {
    RESEND_AFTER * (1 << attempts.resent.min(4))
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
