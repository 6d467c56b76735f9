//! Sends each request to stop when its time comes, and again if it must.

use std::time::Duration;

use super::{Schedule, Terms};
use crate::config::HoldPods;
use crate::drain::plan::{self, Window};
use crate::drain::view::View;
use crate::drain::{Action, Answer, Moment, Pod, Role, Step, Stop};
use crate::protocol::Stopper;

/// An eviction unanswered for this long counts as refused: a webhook may be hanging.
const STALLED: Duration = Duration::from_secs(2);
/// After this long it is sent again. The wait then doubles, since the API server may only be slow.
const LOST: Duration = Duration::from_secs(3);
const RETRY: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(5));

impl Schedule {
    pub fn on_answer(&mut self, now: Moment, uid: &str, by: Stopper, answer: Answer) {
        if let Some(item) = self.items.get_mut(uid) {
            if by == Stopper::Request {
                // The answer to a repeat says nothing for those that were lost with the first.
                let progress = answer == Answer::Accepted && item.evict.resent == 0;
                self.pacing.on_answer(now, uid, progress);
            }
            item.on_answer(now, by, answer);
        }
    }

    pub fn note_stalls(&mut self, step: &mut Step, window: Window) {
        for (uid, item) in self.items.iter_mut().filter(|(_, i)| i.needs_asking()) {
            // While others of its budget get through, it may wait its turn for half of the time.
            let queued = (self.pacing.progress(uid) + STALLED).min(window.halfway());
            if (item.evict.sent).is_some_and(|at| step.reached(queued.max(at + STALLED))) {
                item.on_stalled();
            }
        }
    }

    /// Whether the item with this key waits for the ack.
    pub fn is_held(&self, key: &str, view: &View) -> bool {
        match (self.settings.ack.hold_pods, view.pods.get(key)) {
            (HoldPods::None, _) => false,
            (HoldPods::All, _) => true,
            (HoldPods::Serving, Some(pod)) => {
                pod.role == Role::Controller || view.may_be_serving(pod)
            }
            (HoldPods::Serving, None) => self.tasks_serve,
        }
    }

    /// Sends what is due in the phases that have started.
    pub fn ask(&mut self, step: &mut Step, view: &View, terms: &Terms, awaiting_ack: bool) {
        let hold_until = terms.window.hold_until(&self.settings.ack);
        let started = self.phase + usize::from(self.began.is_some());
        let mut due: Vec<_> = (self.items.iter())
            .filter(|(_, item)| item.phase < started && item.needs_asking())
            .filter(|(key, item)| {
                let held = awaiting_ack && item.asked.is_none() && self.is_held(key, view);
                !held || step.reached(hold_until)
            })
            .map(|(key, item)| {
                let written = self.tasks.iter().position(|task| task.name == *key);
                (item.evict.rebuffed, item.phase, written, key.clone())
            })
            .collect();
        // Longest waiting first, so that retries cannot starve a pod that has not had its turn.
        due.sort();
        for (_, _, task, key) in due {
            match (view.pods.get(&key), task) {
                (Some(pod), _) => self.ask_pod(step, pod, view, terms),
                (None, Some(task)) => self.ask_task(step, task, terms.window),
                (None, None) => {}
            }
        }
    }

    fn ask_task(&mut self, step: &mut Step, index: usize, window: Window) {
        let (task, now) = (&self.tasks[index], step.now.mono);
        if let Some(item) = self.items.get_mut(&task.name) {
            let grace = window.grace(item.needs, now);
            item.asked = Some(now);
            item.stopping = Some((Stopper::Request, now, grace));
            // systemd has its own timeout for a unit. A command has until the end.
            let limit = window.end.since(now).max(plan::LEAST_GRACE);
            step.act(Action::Run(task.clone(), limit));
        }
    }

    fn ask_pod(&mut self, step: &mut Step, pod: &Pod, view: &View, terms: &Terms) {
        let Some(item) = self.items.get_mut(&pod.uid) else {
            return;
        };
        let now = step.now.mono;
        let grace = terms.window.grace(item.needs, now);
        let stop = || Stop {
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            grace,
        };
        let pause = |after: Moment| match after < terms.close {
            true => (terms.window.end.since(after) / 60).clamp(RETRY.0, RETRY.1),
            false => RETRY.1,
        };
        let rested =
            |step: &mut Step, at: Option<Moment>| at.is_none_or(|at| step.reached(at + pause(at)));

        if let Some(window) = terms.overriding
            && item.refused
            && step.reached(window.override_at(item.needs))
            && item.delete.sent.is_none()
            && rested(step, item.delete.rebuffed)
        {
            (item.delete.sent, item.delete.grace) = (Some(now), grace);
            step.act(Action::Delete(stop()));
        }
        let given_up = terms.overriding.is_none() && item.refused && now >= terms.close;
        // The first is never cancelled, but its connection may be dead.
        let lost = LOST * (1 << item.evict.resent.min(4));
        // While others of its budget get through it is only waiting for its turn, and a repeat
        // would spend a second allowance.
        let heard = (item.evict.sent).map(|at| self.pacing.progress(&pod.uid).max(at));
        let in_flight = heard.is_some_and(|at| !step.reached(at + pause(at).max(lost)));
        if in_flight || item.delete.sent.is_some() || given_up || !rested(step, item.evict.rebuffed)
        {
            return;
        }
        if !self.pacing.admit(step, view.pace_group(pod), &pod.uid) {
            return;
        }
        item.evict.resent = (item.evict.resent).saturating_add(item.evict.sent.is_some().into());
        (item.evict.sent, item.evict.grace) = (Some(now), grace);
        item.asked.get_or_insert(now);
        // Sets the alarm for an answer that never comes.
        step.reached(now + STALLED);
        self.stopped_once
            .extend(pod.owner.clone().filter(|_| pod.ignores_cordon));
        step.act(Action::Evict(stop()));
    }
}
