//! One pod, unit or command on its way from running to ended.

use std::time::Duration;

use super::grace::Grace;
use super::requests::{EvictionState, Requests};
use crate::pod::{Answer, Pod, PodState, Verb};
use crate::protocol::{Ending, ItemKind, ItemRecord, StoppedBy};
use crate::task::{Task, TaskKind};
use crate::text::clip;
use crate::time::Moment;

/// systemd's default `TimeoutStopSec`, for a unit whose own could not be read.
const UNIT_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_NOTE_BYTES: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ItemKey {
    /// A pod that went while no agent was watching, by `namespace/name`.
    GonePod(String),
    /// A pod, by UID.
    Pod(String),
    /// A unit or command, by name.
    Task(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LifeCycle {
    Running,
    Stopping(Stop),
    /// The processes are gone, but the API server has not yet said how they ended.
    Exited {
        stop: Stop,
        at: Moment,
    },
    Ended {
        /// A pod that simply finished its work has none.
        stop: Option<Stop>,
        at: Moment,
        ending: Ending,
    },
}

/// Who made an item stop, when, and with what grace period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stop {
    pub by: StoppedBy,
    pub at: Moment,
    pub grace: Duration,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub kind: ItemKind,
    pub name: String,
    /// The index of the item's phase.
    pub phase: usize,
    pub grace: Grace,
    pub requests: Requests,
    life_cycle: LifeCycle,
    /// When the agent first tried to stop the item.
    first_request: Option<Moment>,
    /// The last refusal or error.
    note: Option<String>,
    pub reported: Reported,
}

/// Which of an item's changes have been emitted, so that none is emitted twice.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reported {
    pub failure: bool,
    pub stopping: bool,
    pub ended: bool,
}

impl Item {
    fn new(kind: ItemKind, name: String, phase: usize, grace: Grace) -> Self {
        Self {
            kind,
            name,
            phase,
            grace,
            requests: Requests::default(),
            life_cycle: LifeCycle::Running,
            first_request: None,
            note: None,
            reported: Reported::default(),
        }
    }

    pub fn for_pod(pod: &Pod, phase: usize) -> Self {
        Self::new(ItemKind::Pod, pod.full_name(), phase, Grace::of_pod(pod))
    }

    pub fn for_task(task: &Task, unit_timeout: Option<Duration>) -> Self {
        let grace = match task.kind {
            TaskKind::Unit => Grace::of(unit_timeout.unwrap_or(UNIT_TIMEOUT)),
            TaskKind::Command(_) => Grace::UNLIMITED,
        };
        Self::new(task.item_kind(), task.name.clone(), task.phase, grace)
    }

    /// A pod that an earlier agent recorded, and that has gone since.
    pub fn for_gone_pod(record: &ItemRecord, phase: usize, start: Moment, now: Moment) -> Self {
        let grace = Grace::of(Duration::from_secs(record.grace.unwrap_or(0)));
        let mut item = Self::new(record.kind, record.name.clone(), phase, grace);
        item.resume(record, start);
        item.end(now, Ending::Unknown);
        item
    }

    pub fn life_cycle(&self) -> LifeCycle {
        self.life_cycle
    }

    pub fn stop(&self) -> Option<Stop> {
        match self.life_cycle {
            LifeCycle::Running => None,
            LifeCycle::Stopping(stop) | LifeCycle::Exited { stop, .. } => Some(stop),
            LifeCycle::Ended { stop, .. } => stop,
        }
    }

    pub fn stopped_by(&self) -> Option<StoppedBy> {
        self.stop().map(|stop| stop.by)
    }

    pub fn first_request(&self) -> Option<Moment> {
        self.first_request
    }

    /// Whether nobody has made the item stop yet.
    pub fn is_running(&self) -> bool {
        self.life_cycle == LifeCycle::Running
    }

    /// Whether the item still has processes, and so takes up time in its phase.
    pub fn is_alive(&self) -> bool {
        matches!(self.life_cycle, LifeCycle::Running | LifeCycle::Stopping(_))
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.life_cycle, LifeCycle::Ended { .. })
    }

    /// The last refusal or error, unless a later eviction of the pod was accepted.
    pub fn note(&self) -> Option<&String> {
        let evicted = self.kind.is_pod() && self.stopped_by() == Some(StoppedBy::Request);
        self.note.as_ref().filter(|_| !evicted)
    }

    /// Records `stop`, unless it is already known who stopped the item.
    pub fn begin_stopping(&mut self, stop: Stop) {
        match &mut self.life_cycle {
            LifeCycle::Running => self.life_cycle = LifeCycle::Stopping(stop),
            LifeCycle::Ended { stop: known, .. } => *known = known.or(Some(stop)),
            LifeCycle::Stopping(_) | LifeCycle::Exited { .. } => {}
        }
    }

    pub fn on_task_started(&mut self, now: Moment, grace: Duration) {
        self.first_request = Some(now);
        self.begin_stopping(Stop {
            by: StoppedBy::Request,
            at: now,
            grace,
        });
    }

    pub fn on_task_ended(&mut self, now: Moment, ending: Ending, note: Option<&str>) {
        // The task of a cancelled drain can end after the next drain has begun.
        if self.stop().is_some() {
            self.note = note.map(|note| clip(note, MAX_NOTE_BYTES));
            self.end(now, ending);
        }
    }

    pub fn on_eviction_sent(&mut self, now: Moment, grace: Duration) {
        self.requests.evict.on_sent(now, grace);
        self.first_request.get_or_insert(now);
    }

    pub fn on_eviction_stalled(&mut self) {
        self.requests.state = self.requests.state.max(EvictionState::Stalled);
        self.requests.evict.inconclusive = true;
        self.note = Some("its eviction got no answer".into());
    }

    pub fn on_answer(&mut self, now: Moment, verb: Verb, answer: Answer) {
        let deleted = self.stopped_by() == Some(StoppedBy::Override);
        let overtaken =
            verb == Verb::Evict && (deleted || self.requests.delete.in_flight.is_some());
        let (attempts, by) = match verb {
            Verb::Evict => (&mut self.requests.evict, StoppedBy::Request),
            Verb::Delete => (&mut self.requests.delete, StoppedBy::Override),
        };
        // With nothing in flight, the answer belongs to an earlier drain.
        let Some(at) = attempts.in_flight.take() else {
            return;
        };
        match answer {
            Answer::Accepted => {
                let grace = attempts.grace;
                self.begin_stopping(Stop { by, at, grace });
            }
            Answer::NotFound => self.on_pod_gone(now),
            // The delete that overtook this eviction may be what emptied the budget.
            Answer::Refused(_) if overtaken => attempts.last_failure = Some(now),
            Answer::Refused(why) => {
                attempts.last_failure = Some(now);
                self.requests.state = EvictionState::Refused;
                self.note = Some(clip(&why, MAX_NOTE_BYTES));
            }
            Answer::Failed(why) => {
                attempts.last_failure = Some(now);
                attempts.inconclusive = true;
                self.note = Some(clip(&why, MAX_NOTE_BYTES));
            }
        }
    }

    /// Follows the pod's state. The watch can show a request's effect before its reply arrives.
    pub fn observe(&mut self, now: Moment, pod: &Pod) {
        match pod.state {
            PodState::Running => {}
            PodState::Stopping(grace) => self.attribute_stop(now, grace),
            PodState::Ended { ending, terminated } => {
                if terminated {
                    self.attribute_stop(now, self.grace.own());
                }
                self.end(now, ending);
            }
        }
    }

    pub fn on_processes_exited(&mut self, now: Moment) {
        if let LifeCycle::Stopping(stop) = self.life_cycle {
            self.life_cycle = LifeCycle::Exited { stop, at: now };
        }
    }

    pub fn on_pod_gone(&mut self, now: Moment) {
        if !self.has_ended() {
            self.attribute_stop(now, self.grace.own());
            self.end(now, Ending::Unknown);
        }
    }

    /// Works out who stopped a pod that is seen to be terminating, with `seen_grace`.
    fn attribute_stop(&mut self, at: Moment, seen_grace: Duration) {
        let Requests { evict, delete, .. } = self.requests;
        let (by, grace) = if delete.may_have_worked() {
            (StoppedBy::Override, delete.grace)
        } else if evict.may_have_worked() {
            (StoppedBy::Request, evict.grace)
        } else {
            (StoppedBy::Another, seen_grace)
        };
        self.begin_stopping(Stop { by, at, grace });
    }

    fn end(&mut self, now: Moment, ending: Ending) {
        let at = match self.life_cycle {
            LifeCycle::Running | LifeCycle::Stopping(_) => now,
            // The exit status can arrive after the pod is known to be gone.
            LifeCycle::Exited { at, .. }
            | LifeCycle::Ended {
                at,
                ending: Ending::Unknown,
                ..
            } => at,
            LifeCycle::Ended { .. } => return,
        };
        let stop = self.stop();
        self.life_cycle = LifeCycle::Ended { stop, at, ending };
    }

    /// Carries on from what an earlier agent recorded, in a drain that began at `start`.
    pub fn resume(&mut self, record: &ItemRecord, start: Moment) {
        let moment = |ms| start + Duration::from_millis(ms);
        let requested = record.asked_ms.map(moment);
        self.first_request = requested.or(self.first_request);
        // An unfinished task ended with that agent, so it is run again.
        let still_holds = self.kind.is_pod() || record.ending.is_some();
        let recorded = record.by.filter(|_| still_holds).map(|by| Stop {
            by,
            at: requested.unwrap_or(start),
            grace: Duration::from_secs(record.grace.unwrap_or(0)),
        });
        self.reported.stopping |= recorded.is_some();
        self.reported.ended |= record.ending.is_some();
        let stop = recorded.or(self.stop());
        self.life_cycle = match (record.ending, self.life_cycle, stop) {
            (Some(ending), ..) => {
                let at = record.ended_ms.map_or(start, moment);
                LifeCycle::Ended { stop, at, ending }
            }
            (None, LifeCycle::Ended { at, ending, .. }, _) => LifeCycle::Ended { stop, at, ending },
            (None, LifeCycle::Exited { at, .. }, Some(stop)) => LifeCycle::Exited { stop, at },
            (None, _, Some(stop)) => LifeCycle::Stopping(stop),
            (None, _, None) => LifeCycle::Running,
        };
    }

    /// The item as it is stored in the notice, with times counted from `start`.
    pub fn record(&self, phase: &str, start: Moment) -> ItemRecord {
        let stop = self.stop();
        let requested = match stop {
            Some(stop) if stop.by == StoppedBy::Another => None,
            Some(stop) if self.requests.is_obstructed() => Some(stop.at),
            _ => self.first_request,
        };
        let ended = match self.life_cycle {
            LifeCycle::Ended { at, ending, .. } => Some((at, ending)),
            _ => None,
        };
        ItemRecord {
            kind: self.kind,
            name: self.name.clone(),
            phase: phase.to_owned(),
            asked_ms: requested.map(|at| at.ms_since(start)),
            grace: stop.map(|stop| stop.grace.as_secs()),
            by: stop.map(|stop| stop.by),
            ended_ms: ended.map(|(at, _)| at.ms_since(start)),
            ending: ended.map(|(_, ending)| ending),
            note: self.note().cloned(),
        }
    }
}
