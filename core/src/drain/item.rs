//! One pod, unit or command on its way to being stopped.

use std::time::Duration;

use super::plan::Needs;
use super::{Answer, Moment, Pod, PodState, Task, TaskKind};
use crate::protocol::{Ending, ItemKind, ItemRecord, Stopper};
use crate::text::clip;

/// systemd's default, for a unit whose own could not be read.
const UNIT_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Debug)]
pub struct Item {
    pub kind: ItemKind,
    pub name: String,
    pub phase: usize,
    pub needs: Needs,
    /// When it was first asked to stop.
    pub asked: Option<Moment>,
    /// Who made it stop, when, and with what grace.
    pub stopping: Option<(Stopper, Moment, Duration)>,
    /// Its processes are gone, though how they ended is not known yet.
    pub exited: Option<Moment>,
    pub ended: Option<(Moment, Ending)>,
    /// A request was denied, or has gone unanswered.
    pub refused: bool,
    denied: bool,
    pub note: Option<String>,
    pub evict: Request,
    pub delete: Request,
    /// What has been told of it, so that each change is told once.
    pub told: Told,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    /// When the one in flight was sent.
    pub sent: Option<Moment>,
    /// When the last one was answered, if not with a yes.
    pub rebuffed: Option<Moment>,
    pub grace: Duration,
    /// How many were sent while an earlier one was in flight.
    pub resent: u32,
    /// One got no answer, and so may have been carried out.
    unsure: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Told {
    pub stopping: bool,
    pub setback: bool,
    pub ended: bool,
}

impl Item {
    fn new(kind: ItemKind, name: String, phase: usize, needs: Needs) -> Self {
        Self {
            kind,
            name,
            phase,
            needs,
            asked: None,
            stopping: None,
            exited: None,
            ended: None,
            refused: false,
            denied: false,
            note: None,
            evict: Request::default(),
            delete: Request::default(),
            told: Told::default(),
        }
    }

    pub fn for_pod(pod: &Pod, phase: usize) -> Self {
        let needs = Needs {
            grace: pod.grace.max(Duration::from_secs(1)),
            volume: !pod.claims.is_empty(),
        };
        Self::new(ItemKind::Pod, pod.full_name(), phase, needs)
    }

    pub fn for_task(task: &Task, unit_timeout: Option<Duration>) -> Self {
        let grace = match task.kind {
            TaskKind::Unit => unit_timeout.unwrap_or(UNIT_TIMEOUT),
            TaskKind::Command(_) => Duration::MAX,
        };
        let needs = Needs {
            grace,
            volume: false,
        };
        Self::new(task.item_kind(), task.name.clone(), task.phase, needs)
    }

    /// Whether it still takes up time in its phase.
    pub fn is_running(&self) -> bool {
        self.ended.is_none() && self.exited.is_none()
    }

    pub fn needs_asking(&self) -> bool {
        self.stopping.is_none() && self.ended.is_none()
    }

    /// Until when it may keep a phase that `began` from handing over. A refused pod never may.
    ///
    /// It counts as asked when its phase began, so its wait for the ack delays no other pod.
    pub fn in_grace_until(&self, began: Moment) -> Option<Moment> {
        // A slow API server must not cost the phases their order.
        let only_slow = !self.denied && matches!(self.stopping, Some((Stopper::Request, ..)));
        match (self.stopping, self.asked) {
            _ if (self.refused && !only_slow) || !self.is_running() => None,
            (Some((_, _, grace)), Some(asked)) if asked < began => Some(asked + grace),
            (Some((_, at, grace)), None) => Some(at + grace),
            _ => Some(began + self.needs.grace),
        }
    }

    /// Follows the pod. The watch can show a request's effect before its reply arrives.
    pub fn observe(&mut self, now: Moment, state: PodState) {
        match state {
            PodState::Running => {}
            PodState::Stopping(grace) => self.credit_stop(now, grace),
            PodState::Ended { ending, told } => {
                if told {
                    self.credit_stop(now, self.needs.grace);
                }
                self.end(now, ending);
            }
        }
    }

    pub fn vanish(&mut self, now: Moment) {
        if self.ended.is_none() {
            self.credit_stop(now, self.needs.grace);
            self.end(now, Ending::Unknown);
        }
    }

    pub fn end(&mut self, now: Moment, ending: Ending) {
        // An exit status can follow a 404.
        match &mut self.ended {
            Some((_, known @ Ending::Unknown)) => *known = ending,
            Some(_) => {}
            None => self.ended = Some((self.exited.unwrap_or(now), ending)),
        }
    }

    fn credit_stop(&mut self, now: Moment, their_grace: Duration) {
        let ours = |request: &Request| request.sent.is_some() || request.unsure;
        self.stopping
            .get_or_insert(match (&self.delete, &self.evict) {
                (delete, _) if ours(delete) => (Stopper::Override, now, delete.grace),
                (_, evict) if ours(evict) => (Stopper::Request, now, evict.grace),
                _ => (Stopper::Another, now, their_grace),
            });
    }

    pub fn on_stalled(&mut self) {
        (self.refused, self.evict.unsure) = (true, true);
        self.note = Some("its eviction got no answer".into());
    }

    pub fn on_answer(&mut self, now: Moment, by: Stopper, answer: Answer) {
        let deleted = matches!(self.stopping, Some((Stopper::Override, ..)));
        let overtaken = by != Stopper::Override && (deleted || self.delete.sent.is_some());
        let request = match by {
            Stopper::Override => &mut self.delete,
            _ => &mut self.evict,
        };
        // A late answer may belong to an earlier drain.
        let Some(sent) = request.sent.take() else {
            return;
        };
        match answer {
            Answer::Accepted => drop(self.stopping.get_or_insert((by, sent, request.grace))),
            Answer::Gone => self.vanish(now),
            // The delete that overtook this eviction may be what emptied the budget.
            Answer::Refused(_) if overtaken => request.rebuffed = Some(now),
            Answer::Refused(why) => {
                request.rebuffed = Some(now);
                (self.refused, self.denied) = (true, true);
                self.note = Some(clip(&why, 300));
            }
            Answer::Failed(why) => {
                request.rebuffed = Some(now);
                request.unsure = true;
                self.note = Some(clip(&why, 300));
            }
        }
    }

    /// Carries on from what an earlier agent wrote, in a drain that began at `start`.
    pub fn resume(&mut self, record: &ItemRecord, start: Moment) {
        let at = |ms| start + Duration::from_millis(ms);
        let asked = record.asked_ms.map(at);
        self.asked = asked.or(self.asked);
        let grace = Duration::from_secs(record.grace.unwrap_or(0));
        // An unfinished task ended with that agent, and is run again.
        if let (Some(by), true) = (record.by, self.kind.is_pod() || record.ending.is_some()) {
            self.stopping = Some((by, asked.unwrap_or(start), grace));
            self.told.stopping = true;
        }
        if let Some(ending) = record.ending {
            self.ended = Some((record.ended_ms.map_or(start, at), ending));
            self.told.ended = true;
        }
    }

    /// For a pod that went while no agent was watching.
    pub fn from_record(record: &ItemRecord, phase: usize, start: Moment, now: Moment) -> Self {
        let needs = Needs {
            grace: Duration::from_secs(record.grace.unwrap_or(0)),
            volume: false,
        };
        let mut item = Self::new(record.kind, record.name.clone(), phase, needs);
        item.resume(record, start);
        item.end(now, Ending::Unknown);
        item
    }

    /// What went wrong with an eviction stops mattering once one has been accepted.
    pub fn standing_note(&self) -> Option<&String> {
        let routine = matches!(self.stopping, Some((Stopper::Request, ..))) && self.kind.is_pod();
        self.note.as_ref().filter(|_| !routine)
    }

    pub fn record(&self, phase: &str, start: Moment) -> ItemRecord {
        let asked = match self.stopping {
            Some((Stopper::Another, ..)) => None,
            Some((_, at, _)) if self.refused => Some(at),
            _ => self.asked,
        };
        ItemRecord {
            kind: self.kind,
            name: self.name.clone(),
            phase: phase.to_owned(),
            asked_ms: asked.map(|at| at.ms_since(start)),
            grace: self.stopping.map(|(_, _, grace)| grace.as_secs()),
            by: self.stopping.map(|(by, ..)| by),
            ended_ms: self.ended.map(|(at, _)| at.ms_since(start)),
            ending: self.ended.map(|(_, ending)| ending),
            note: self.standing_note().cloned(),
        }
    }

    /// Why it makes the drain unclean. A pod's own exit status is its own business.
    pub fn problem(&self) -> Option<&'static str> {
        match (self.ended, self.stopping) {
            (None, None) => Some("not stopped"),
            (None, Some(_)) => Some("still stopping at the end"),
            (Some((_, Ending::Killed)), _) => Some("killed"),
            (_, Some((Stopper::Override, ..))) => Some("deleted after its eviction was refused"),
            _ if self.kind.is_pod() => None,
            (Some((_, Ending::Failed | Ending::Unknown)), _) => Some("failed"),
            (Some((_, Ending::Idle)), _) if self.note.is_some() => Some("not stopped"),
            _ => None,
        }
    }
}
