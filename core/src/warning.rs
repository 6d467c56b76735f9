//! Warnings that the VM is going away, from any cloud or from the operating system.
//!
//! An adapter turns its cloud's events into [`Warning`]s. The modules here decide what each one's
//! deadline is, when it calls for a drain, and when it is over.

mod deadline;
mod recall;
mod set;
mod tracked;
mod turn;

use std::time::Duration;

use jiff::Timestamp;

pub(crate) use self::recall::{recall, recall_coming, recorded_deadline};
pub(crate) use self::set::WarningSet;
use crate::config::Approve;
use crate::protocol::{Reason, Source};
use crate::time::{Moment, Now};

/// What one good reply from the cloud says about this VM.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Warnings {
    pub list: Vec<Warning>,
    /// The reply speaks only of the warnings whose ids start with this, in lower case. It is empty for a
    /// cloud that lists all its events in one place.
    pub scope: &'static str,
    /// Part of the reply could not be read, so it does not prove that a warning is gone.
    pub incomplete: bool,
    /// The cloud's own time when it wrote the reply, in whole seconds.
    pub server_time: Option<Timestamp>,
}

/// One event that the cloud has announced for this VM.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    /// Ids are compared without regard to letter case.
    pub id: String,
    /// [`Reason::Unknown`] stands for a type of event that this release does not know.
    pub reason: Reason,
    pub timing: Timing,
    /// The cloud has a call that starts the event early, and it would affect this VM alone.
    pub can_approve: bool,
    /// The cloud has such a call, but it would release this many VMs together.
    pub shared_by: Option<usize>,
    /// A user asked for the event, and not the platform.
    pub by_user: bool,
    /// How long the VM is expected to be interrupted, where the cloud says so.
    pub outage: Option<Duration>,
    /// The VM ends up on another host.
    pub moves_host: bool,
    /// The cloud goes on listing the event after the restart that it causes. A boot that is younger
    /// than this may therefore be its result.
    pub lingers_for: Option<Duration>,
    pub wording: Wording,
}

impl Warning {
    /// A warning of which nothing more is known.
    pub fn new(id: impl Into<String>, reason: Reason, timing: Timing) -> Self {
        Self {
            id: id.into(),
            reason,
            timing,
            can_approve: false,
            shared_by: None,
            by_user: false,
            outage: None,
            moves_host: false,
            lingers_for: None,
            wording: Wording::default(),
        }
    }

    /// An advisory: the VM is at risk, with no deadline.
    pub fn advisory(id: impl Into<String>) -> Self {
        Self::new(id, Reason::Rebalance, Timing::Unknown)
    }

    /// Whether `policy` and the cloud both allow this agent to start the event early by itself.
    pub(crate) fn allows_approval(&self, policy: Approve) -> bool {
        let by_policy = match policy {
            Approve::Never | Approve::Turn => false,
            Approve::User => self.by_user,
            Approve::Always => true,
        };
        by_policy && self.is_scheduled() && self.can_approve
    }

    fn is_scheduled(&self) -> bool {
        self.is_understood() && self.timing != Timing::Started
    }

    /// Whether only the agent's own first sight of the event says when it starts.
    fn has_no_time(&self) -> bool {
        matches!(self.timing, Timing::Within(_))
    }

    fn is_advisory(&self) -> bool {
        self.reason == Reason::Rebalance
    }

    /// Whether this is an event with a deadline, of a type and a status that this release knows.
    fn is_understood(&self) -> bool {
        self.reason != Reason::Unknown && !self.is_advisory() && self.timing != Timing::Unknown
    }
}

/// When an event happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// The event starts at this time on the cloud's clock.
    At(Timestamp),
    /// No time is given, and the event starts about this long after it is first seen.
    Within(Duration),
    /// The VM may go at any moment.
    Started,
    /// The event has a status that this release does not know.
    Unknown,
}

/// The cloud's own words for an event, which are only ever shown to people.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wording {
    pub kind: String,
    pub status: String,
    pub description: String,
}

/// What the operating system says about a shutdown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// The system waits for the agent until this moment.
    Pending(Moment),
    NotPending,
}

/// A warning that calls for a drain now.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ActiveWarning {
    pub source: Source,
    pub reason: Reason,
    pub event_id: Option<String>,
    /// The deadline, on the monotonic clock and on the clock of its source.
    pub deadline: Now,
    /// When the warning first called for a drain by this deadline.
    pub since: Moment,
    /// Someone is waiting for the event, which the agent would approve after a clean drain.
    pub would_be_approved: bool,
    /// Nothing but a clean drain is needed for the approval.
    pub may_approve: bool,
}

impl ActiveWarning {
    pub fn new(source: Source, reason: Reason, deadline: Now, since: Moment) -> Self {
        Self {
            source,
            reason,
            event_id: None,
            deadline,
            since,
            would_be_approved: false,
            may_approve: false,
        }
    }
}

#[cfg(test)]
impl ActiveWarning {
    /// A Spot eviction that is announced at boot, with 30 s of notice.
    pub fn preempt() -> Self {
        let deadline = Now {
            mono: Moment(30_000),
            wall: Timestamp::UNIX_EPOCH,
        };
        Self::new(Source::Imds, Reason::SpotEviction, deadline, Moment(0))
    }
}

/// A change that is worth reporting.
#[derive(Clone, Debug, PartialEq)]
pub enum WarningChange {
    /// A warning appeared, or changed its type or status.
    Seen {
        warning: Box<Warning>,
        response: Response,
    },
    Gone {
        warning: Box<Warning>,
        /// The event had started or was due to, so it was not cancelled.
        happened: bool,
    },
    /// The Node carries a notice from an earlier boot.
    Rebooted(Reason),
}

/// What the agent does about a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    DrainsIn(Duration),
    /// The warning is an advisory, and the settings act on those.
    AtRisk,
    Ignored,
    /// This boot is the event's result.
    AlreadyHappened,
    NotUnderstood,
}
