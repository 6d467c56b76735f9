//! What the agent's decisions produce: actions for its loop to carry out, and observations to report.

use std::time::Duration;

use crate::pod::PodTermination;
use crate::protocol::{AckResult, Edit, ItemRecord, Notice, Reason, WaitReason};
use crate::readiness::ReadinessWrite;
use crate::report::Report;
use crate::task::Task;
use crate::time::{Alarm, Moment, Now};
use crate::warning::WarningChange;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Patch the Node, or on a plain VM the state file.
    Write(Box<Edit>),
    /// Patch the coming events on the Node, beside any other write.
    Announce(Box<Edit>),
    /// Evict a pod. Cancelling an eviction can spend a disruption allowance and stop no pod, so the
    /// loop lets it run until it is told otherwise.
    Evict(PodTermination),
    /// Give a pod the `DisruptionTarget` condition, and then delete it.
    Delete(PodTermination),
    /// Drop the unanswered requests for the pod with this UID, which is already terminating or gone.
    CancelRequests(String),
    /// Take a pod out of its endpoints, or let it into them.
    SetReadiness(ReadinessWrite),
    ReadPdbs {
        namespaces: Vec<String>,
    },
    /// Look up the volume of the PersistentVolumeClaim `namespace/name`.
    ResolveClaim(String),
    /// Stop a unit, or run a command for at most `limit`.
    Run {
        task: Task,
        limit: Duration,
    },
    /// End the commands that are still running.
    AbortTasks,
    Undo(Task),
    /// Let a pending shutdown go ahead.
    ReleaseLock,
    /// Tell the cloud that the event with this id may start now.
    Approve(String),
    PowerOff,
    Exit(Exit),
    Emit(Observation),
}

/// How the process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Fine,
    Unclean,
}

/// Something for the logs, metrics and Events. Each is emitted once.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    Warning(WarningChange),
    DrainStarted {
        notice: Box<Notice>,
        left: Duration,
        /// An earlier agent began this drain.
        resumed: bool,
    },
    DeadlineChanged {
        reason: Reason,
        left: Duration,
    },
    Marked,
    /// The Node cannot be written, or only without the taint or the extra labels.
    WriteFailed(String),
    UnreadableNotice(String),
    PhaseStarted {
        name: String,
        items: usize,
    },
    /// An item has begun to stop.
    Stopping {
        item: Box<ItemRecord>,
        pod_uid: Option<String>,
    },
    /// A pod's eviction was refused or failed. The record's note says why.
    EvictionFailed(Box<ItemRecord>),
    /// A pod waits, although its phase has started, for at most `left`.
    Held {
        pod_uid: String,
        /// The name is `namespace/name`.
        pod_name: String,
        reason: WaitReason,
        left: Duration,
    },
    /// A pod is being taken out of its endpoints.
    Withdrawing {
        pod_name: String,
    },
    /// The API server does not let the agent write a pod's readiness, for this reason.
    ReadinessRefused(String),
    /// A pod has a `lastcall/*` annotation that is ignored.
    BadAnnotation {
        pod_uid: String,
        /// The name is `namespace/name`.
        pod_name: String,
        problem: String,
    },
    Ended(Box<ItemRecord>),
    Acked {
        result: AckResult,
        after: Duration,
    },
    /// The drain is over, or was cancelled.
    DrainFinished(Box<Report>),
    /// A dry run has worked out what the drain would do.
    Previewed(Box<Report>),
    /// A simulation met this notice, and left the Node to it.
    GaveWay(Box<Notice>),
    /// Nothing says how to undo the task with this name.
    CannotUndo(String),
    /// An undo has failed for the first time, or with another error. It will be tried again.
    UndoFailed {
        name: String,
        error: String,
    },
    /// A person has given up the failed undo of the task with this name.
    UndoGivenUp(String),
    Restored,
}

/// The result of one poll.
#[derive(Debug)]
pub struct Decisions {
    pub actions: Vec<Action>,
    /// When to poll again, if no input comes first.
    pub wake: Option<Moment>,
}

/// Collects the results of one poll. A rule can add to them, but never read them back.
#[derive(Debug)]
pub(crate) struct Step {
    pub now: Now,
    pub alarm: Alarm,
    actions: Vec<Action>,
}

impl Step {
    pub fn new(now: Now) -> Self {
        Self {
            now,
            alarm: Alarm::new(now.mono),
            actions: Vec::new(),
        }
    }

    /// Whether `moment` has come. If it has not, the next poll is no later than that.
    pub fn reached(&mut self, moment: Moment) -> bool {
        self.alarm.reached(moment)
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn emit(&mut self, observation: Observation) {
        self.act(Action::Emit(observation));
    }

    /// Puts the urgent actions first. The whole machine waits for the lock, and the write to the
    /// Node starts the load balancer's update, which is the slowest part of a drain.
    pub fn finish(mut self) -> Decisions {
        self.actions.sort_by_key(|action| match action {
            Action::ReleaseLock => 0,
            Action::Write(_) => 1,
            _ => 2,
        });
        Decisions {
            actions: self.actions,
            wake: self.alarm.wake(),
        }
    }

    /// A step at this many milliseconds after boot.
    #[cfg(test)]
    pub fn at(ms: u64) -> Self {
        Self::new(Now {
            mono: Moment(ms),
            wall: jiff::Timestamp::from_millisecond(ms as i64).unwrap(),
        })
    }
}
