//! One pod, unit or command on its way from running to ended.

mod record;

use std::time::Duration;

use super::grace::Grace;
use super::requests::{EvictionState, Requests};
use super::wishes::Wishes;
use crate::pod::{Answer, Pod, PodState, Role, Verb};
use crate::protocol::{Ending, ItemKind, ItemRecord, StoppedBy, WaitReason};
use crate::task::{Task, TaskKind};
use crate::text::clip;
use crate::time::Moment;

/// systemd's default `TimeoutStopSec`, for a unit whose own could not be read.
const UNIT_TIMEOUT: Duration = Duration::from_secs(90);
/// A pod that is still seen running this long after a request was accepted did not get the request.
const EFFECT_SHOWS_WITHIN: Duration = Duration::from_secs(3);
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
    /// Only a pod that the drain has seen for itself has wishes.
    pub wishes: Option<Box<Wishes>>,
    pub is_daemon_set: bool,
    /// The pod's PersistentVolumeClaims, as `namespace/name`.
    pub claims: Vec<String>,
    /// When the wait ends for a pod that was already terminating when the notice came.
    pub given_up_at: Option<Moment>,
    /// The SIGKILLs that the pod's status showed before it was told to stop.
    earlier_kills: Vec<String>,
    /// The pod was still terminating at the verdict, although its grace period was over.
    outlasted_grace: bool,
    life_cycle: LifeCycle,
    /// When the agent first tried to stop the item.
    first_request: Option<Moment>,
    /// The last refusal or error.
    note: Option<String>,
    /// What last held the item, and its latest time.
    pub held: Option<(WaitReason, Moment)>,
    pub reported: Reported,
}

/// Which of an item's changes have been emitted, so that none is emitted twice.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reported {
    pub bad_annotations: bool,
    pub held_for: Option<WaitReason>,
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
            wishes: None,
            is_daemon_set: false,
            claims: Vec::new(),
            given_up_at: None,
            earlier_kills: Vec::new(),
            outlasted_grace: false,
            life_cycle: LifeCycle::Running,
            first_request: None,
            note: None,
            held: None,
            reported: Reported::default(),
        }
    }

    pub fn for_pod(pod: &Pod, phase: usize) -> Self {
        Self {
            is_daemon_set: pod.role == Role::DaemonSet,
            claims: pod.full_claims().collect(),
            earlier_kills: pod.kills.clone(),
            ..Self::new(ItemKind::Pod, pod.full_name(), phase, Grace::of_pod(pod))
        }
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

    /// What the item is held for now, and until when at the latest.
    pub fn wait(&self) -> Option<(WaitReason, Moment)> {
        self.held.filter(|_| self.is_running())
    }

    /// Whether nobody has made the item stop yet.
    pub fn is_running(&self) -> bool {
        self.life_cycle == LifeCycle::Running
    }

    /// Whether the item still has processes, and so takes up time in its phase.
    pub fn is_alive(&self) -> bool {
        matches!(self.life_cycle, LifeCycle::Running | LifeCycle::Stopping(_))
    }

    /// Whether this is a pod whose disk has yet to be unmounted by a DaemonSet.
    pub fn needs_storage_plugin(&self) -> bool {
        self.grace.has_volume() && !self.is_daemon_set && !self.has_ended()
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
        self.requests.state = EvictionState::Stalled;
        let is_silent = self.requests.evict.in_flight.is_some();
        self.requests.evict.inconclusive |= is_silent;
        let why = if is_silent {
            "its eviction got no answer"
        } else {
            "the API server could not find it, but still lists it"
        };
        self.note.get_or_insert_with(|| why.into());
    }

    pub fn on_answer(&mut self, now: Moment, verb: Verb, answer: Answer) {
        let deleted_as = self.requests.delete_counts_as();
        let deleted = self.stopped_by() == Some(deleted_as);
        let overtaken =
            verb == Verb::Evict && (deleted || self.requests.delete.in_flight.is_some());
        let (attempts, by) = match verb {
            Verb::Evict => (&mut self.requests.evict, StoppedBy::Request),
            Verb::Delete => (&mut self.requests.delete, deleted_as),
        };
        // With nothing in flight, the answer belongs to an earlier drain.
        let Some(at) = attempts.in_flight.take() else {
            return;
        };
        match answer {
            Answer::Accepted => {
                let grace = attempts.grace;
                self.requests.accepted = Some(now);
                self.begin_stopping(Stop { by, at, grace });
            }
            // If the pod is really gone, the watch or the next list says so.
            Answer::NotFound => attempts.last_failure = Some(now),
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
            PodState::Running => self.earlier_kills.clone_from(&pod.kills),
            PodState::Stopping(grace) => self.attribute_stop(now, grace),
            PodState::Ended { ending, terminated } => {
                if terminated {
                    self.attribute_stop(now, self.grace.own());
                }
                let is_old = |kill| self.earlier_kills.contains(kill);
                let was_dead_before = !pod.kills.is_empty() && pod.kills.iter().all(is_old);
                if ending == Ending::Killed && was_dead_before {
                    self.end(now, Ending::Failed);
                } else {
                    self.end(now, ending);
                }
            }
        }
    }

    /// Takes back an accepted request that has had no effect. `heard` is when the pod was last known
    /// to be running.
    pub fn on_still_running(&mut self, heard: Moment) {
        let is_overdue = |accepted: &mut Moment| heard >= *accepted + EFFECT_SHOWS_WITHIN;
        if matches!(self.life_cycle, LifeCycle::Stopping(_))
            && self.requests.accepted.take_if(is_overdue).is_some()
        {
            self.life_cycle = LifeCycle::Running;
            // The watch may only be slow, and the request may yet show.
            self.requests.evict.inconclusive = true;
            self.note = Some("a request to stop it was accepted, but it kept running".into());
        }
    }

    /// Says what can be said of a terminating pod at the verdict. The kubelet takes seconds to report
    /// an exit, and a grace period that was cut to fit the window ends just before the verdict.
    pub fn on_time_up(&mut self, now: Moment) {
        match self.life_cycle {
            LifeCycle::Stopping(stop) => self.outlasted_grace = now >= stop.at + stop.grace,
            LifeCycle::Exited { stop, at } if at >= stop.at + stop.grace => {
                self.outlasted_grace = true;
            }
            LifeCycle::Exited { .. } => self.end(now, Ending::Unknown),
            LifeCycle::Running | LifeCycle::Ended { .. } => {}
        }
    }

    /// How the item ended, as far as that is known.
    pub fn ending(&self) -> Option<Ending> {
        match self.life_cycle {
            LifeCycle::Ended { ending, .. } if ending != Ending::Unknown => Some(ending),
            _ if self.outlasted_grace => Some(Ending::Killed),
            _ => self.has_ended().then_some(Ending::Unknown),
        }
    }

    pub fn on_processes_exited(&mut self, now: Moment) {
        if let LifeCycle::Stopping(stop) = self.life_cycle {
            self.life_cycle = LifeCycle::Exited { stop, at: now };
        }
    }

    pub fn on_pod_gone(&mut self, now: Moment) {
        if let LifeCycle::Exited { stop, at } = self.life_cycle {
            self.outlasted_grace |= at >= stop.at + stop.grace;
        }
        if !self.has_ended() {
            self.attribute_stop(now, self.grace.own());
            self.end(now, Ending::Unknown);
        }
    }

    /// Works out who stopped a pod that is seen to be terminating, with `seen_grace`.
    fn attribute_stop(&mut self, at: Moment, seen_grace: Duration) {
        let Requests { evict, delete, .. } = self.requests;
        let (by, grace) = if delete.may_have_worked() {
            (self.requests.delete_counts_as(), delete.grace)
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
}
