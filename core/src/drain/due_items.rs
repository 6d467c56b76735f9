//! Which items a drain stops now: those whose phase has started and that nothing holds, and those that
//! cannot wait any longer.

use super::grace::LEAST_GRACE;
use super::holds::{Hold, Holds, Pending};
use super::item::{Item, ItemKey};
use super::observed::Observed;
use super::request_limit::RequestLimit;
use super::wishes::Replacement;
use super::{Drain, waits};
use crate::action::{Action, Observation, Step};
use crate::protocol::{PodAdvice, WaitReason};
use crate::task::Task;
use crate::time::Moment;

/// Where a running item stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StopStatus {
    AwaitsPhase,
    Held { hold: Hold, until: Moment },
    Due,
}

impl Drain {
    pub(super) fn holds<'a>(&'a self, seen: &'a Observed, pending: Pending) -> Holds<'a> {
        Holds::new(
            &self.settings,
            seen,
            &self.terms,
            &self.advice,
            self.standalone,
            pending,
        )
    }

    fn stop_status(
        &self,
        step: &mut Step,
        holds: &Holds,
        key: &ItemKey,
        item: &Item,
        seen: &Observed,
    ) -> StopStatus {
        let for_freeze = seen
            .pod_of(key)
            .and_then(|pod| self.terms.due_for_freeze(pod, item.grace));
        let wishes = item.wishes.as_ref().filter(|_| !self.terms.is_advisory());
        let for_stop_time =
            wishes.and_then(|wishes| wishes.stop_time.stated_deadline(self.terms.window));
        if for_freeze
            .into_iter()
            .chain(for_stop_time)
            .any(|at| step.reached(at))
        {
            StopStatus::Due
        } else if !self.phases.has_started(item.phase) {
            StopStatus::AwaitsPhase
        } else if let Some((hold, until)) = holds.on(&mut step.alarm, key, item) {
            StopStatus::Held { hold, until }
        } else {
            StopStatus::Due
        }
    }

    /// The running items, each with its status, in the order to stop them.
    fn stop_statuses(
        &self,
        step: &mut Step,
        seen: &Observed,
        pending: Pending,
    ) -> Vec<(ItemKey, StopStatus)> {
        let mut running: Vec<_> = self.items.iter().filter(|(_, i)| i.is_running()).collect();
        // The longest waiting go first, so that retries cannot starve a pod that has not been tried.
        running.sort_by_cached_key(|(key, item)| {
            let is_this = |task: &Task| matches!(key, ItemKey::Task(name) if *name == task.name);
            let place_in_config = self.items.tasks().iter().position(is_this);
            (
                item.requests.evict.last_failure,
                item.phase,
                place_in_config,
            )
        });
        let holds = self.holds(seen, pending);
        running
            .into_iter()
            .map(|(key, item)| (key.clone(), self.stop_status(step, &holds, key, item, seen)))
            .collect()
    }

    /// Sends what is due, and returns the tasks that it has started.
    pub(super) fn stop_due_items(
        &mut self,
        step: &mut Step,
        seen: &Observed,
        pending: Pending,
        limit: &mut RequestLimit,
    ) -> Vec<Task> {
        let mut started_tasks = Vec::new();
        for (key, status) in self.stop_statuses(step, seen, pending) {
            let is_withdrawing =
                self.awaits_withdrawal(step, &key, status == StopStatus::Due, seen, pending);
            let holds = self.holds(seen, pending);
            let is_deferred = |item| holds.defers_replacement(&mut step.alarm, &key, item);
            let is_replaced_later = self.items.get(&key).is_some_and(is_deferred);
            if let Some((pod, item)) = seen.pod_of(&key).zip(self.items.get_mut(&key)) {
                if let Some(wishes) = &mut item.wishes {
                    wishes.is_replaced_later = is_replaced_later;
                }
                let advice = self.advice.about(&pod.uid);
                note_status(step, &pod.uid, item, status, advice);
                if status == StopStatus::Due
                    && !is_withdrawing
                    && self
                        .evictions
                        .poll(step, pod, item, seen, &self.terms, limit)
                {
                    self.items.loop_guard.on_evicted(pod);
                }
            } else if let (ItemKey::Task(name), StopStatus::Due) = (&key, status) {
                started_tasks.extend(self.start_task(step, name));
            }
        }
        started_tasks
    }

    fn start_task(&mut self, step: &mut Step, name: &str) -> Option<Task> {
        let now = step.now.mono;
        let window = self.terms.window;
        let task = self.items.tasks().iter().find(|t| t.name == name)?.clone();
        let item = self.items.get_mut(&ItemKey::Task(name.into()))?;
        item.on_task_started(now, item.grace.granted(window, now));
        step.act(Action::Run {
            task: task.clone(),
            // systemd has its own timeout for a unit. A command has the rest of the window.
            limit: window.stop_by.since(now).max(LEAST_GRACE),
        });
        Some(task)
    }
}

/// Keeps what the offer, the budget override and the progress need to know of a pod's wait.
fn note_status(step: &mut Step, uid: &str, item: &mut Item, status: StopStatus, advice: PodAdvice) {
    item.held = match status {
        StopStatus::Held { hold, until } => Some((waits::reason(hold, advice), until)),
        StopStatus::AwaitsPhase | StopStatus::Due => None,
    };
    let Some(wishes) = &mut item.wishes else {
        return;
    };
    if advice.starting || advice.hold.is_some() {
        wishes.replacement = Replacement::Starting;
    } else if wishes.replacement == Replacement::Starting {
        wishes.replacement = Replacement::Settled(step.now.mono);
    }
    match status {
        StopStatus::Due
        | StopStatus::Held {
            hold: Hold::FirstAnswer,
            ..
        } => {}
        StopStatus::AwaitsPhase
        | StopStatus::Held {
            hold: Hold::Ack, ..
        } => wishes.offer.waits = true,
        StopStatus::Held { hold, until } => {
            wishes.offer.waits = true;
            let reason = waits::reason(hold, advice);
            let is_brief = reason == WaitReason::FirstAnswer;
            if !is_brief && item.reported.held_for.replace(reason) != Some(reason) {
                step.emit(Observation::Held {
                    pod_uid: uid.into(),
                    pod_name: item.name.clone(),
                    reason,
                    left: until.since(step.now.mono),
                });
            }
        }
    }
}
