//! What goes into the machine, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use super::{Budget, Event, Events, Moment, Pod, Report, Selection, Task};
use crate::config::Settings;
use crate::protocol::{AckResult, Edit, Ending, ItemRecord, Node, Notice, Reason};

#[derive(Clone, Debug)]
pub enum Input {
    /// They take effect once no drain is under way.
    Settings(Arc<Settings>),
    /// This VM's name, from instance metadata.
    VmName(String),
    /// A good reply from IMDS. A bad one is no news, and so no input.
    Events(Events),
    Shutdown(Shutdown),
    /// Starts a simulated notice.
    Simulate(Reason, Duration),
    /// SIGTERM. A second one, with `now`, does not wait for the drain.
    Stop {
        now: bool,
    },

    /// From a list, which overrules whatever was known. `None` means that there is no such Node.
    NodeListed(Option<Node>),
    /// From the watch. It may be older than what is known.
    Node(Node),
    /// What was found in the place of the Node with this UID: a later state, another Node, or none.
    NodeInPlaceOf(String, Option<Node>),
    /// Answers [`Action::Write`].
    Written(Result<Node, WriteError>),

    PodsListed(Vec<Pod>),
    Pod(Pod),
    /// In its last state.
    PodDeleted(Pod),
    /// The pods cannot be read, for this reason.
    PodsUnknown(String),
    /// The pod's processes are gone, though the API does not say so yet.
    PodExited(String),
    /// The pods behind `LoadBalancer` Services with `externalTrafficPolicy: Local`.
    Serving(Vec<Selection>),
    /// Answers [`Action::ReadBudgets`], if they can be read.
    Budgets(Vec<Budget>),
    /// Answers [`Action::ResolveClaim`] with the volume's handle, if it can be read.
    Claim(String, Option<String>),
    /// Answers [`Action::Evict`] for the pod with this UID.
    Evicted(String, Answer),
    /// Answers [`Action::Delete`].
    Deleted(String, Answer),

    /// How long systemd gives this unit to stop.
    UnitTimeout(String, Duration),
    /// Answers [`Action::Run`] for the task with this name.
    TaskEnded(String, Ending, Option<String>),
    /// These three answer [`Action::Undo`].
    Undone(String),
    /// It is not tried again.
    UndoFailed(String),
    /// By a new drain, after which it is tried again.
    UndoCutShort,
    /// Answers [`Action::Approve`] with whether it worked.
    Approved(String, bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// logind waits for its locks until this moment.
    Pending(Moment),
    NotPending,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WriteError {
    Conflict,
    /// The API server does not allow this edit.
    Refused(String),
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Accepted,
    Gone,
    /// By a budget, a webhook or a missing permission.
    Refused(String),
    /// The request may or may not have been carried out.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Write(Box<Edit>),
    /// Never cancel one in flight: that spends the budget and stops no pod.
    Evict(Stop),
    /// Set `DisruptionTarget`, then delete.
    Delete(Stop),
    /// For these namespaces.
    ReadBudgets(Vec<String>),
    /// `namespace/name`.
    ResolveClaim(String),
    /// Stop the unit, or run the command for at most this long.
    Run(Task, Duration),
    /// End the commands that are still running.
    AbortTasks,
    Undo(Task),
    ReleaseLock,
    Approve(String),
    PowerOff,
    Exit(Exit),
    Tell(News),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stop {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    /// Whole seconds, at least one.
    pub grace: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Fine,
    Unclean,
}

/// For logs, metrics and Events. Each is told once.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    /// An event for this VM appeared or changed its status.
    Event(Box<Event>, EventFate),
    /// With whether it had started, or was due to.
    EventGone(Box<Event>, bool),
    /// The Node carries a notice from an earlier boot.
    Rebooted(Reason),
    Started {
        notice: Box<Notice>,
        left: Duration,
        resumed: bool,
    },
    Replanned(Reason, Duration),
    Marked,
    /// The Node cannot be written, or only without the taint and extra labels.
    WriteFailed(String),
    UnreadableNotice(String),
    /// With the number of items in it.
    Phase(String, usize),
    /// A request to stop was accepted. With the pod's UID.
    Stopping(Box<ItemRecord>, Option<String>),
    /// A request failed. The record's note says why.
    Setback(Box<ItemRecord>),
    Ended(Box<ItemRecord>),
    Acked(AckResult, Duration),
    /// The drain is over, or was cancelled.
    Finished(Box<Report>),
    /// In a dry run: what the drain would do.
    Foreseen(Box<Report>),
    /// A simulation met this notice, and left the Node to it.
    GaveWay(Box<Notice>),
    /// The config no longer has this task, so it cannot be undone.
    CannotUndo(String),
    Restored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventFate {
    /// After this long.
    Drains(Duration),
    Ignored,
    /// It is what this boot came from.
    AlreadyHappened,
    Unknown,
}
