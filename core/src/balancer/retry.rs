//! When a failed call to Resource Manager is tried again, and when it counts as refused.

use std::time::Duration;

use super::arm_error::{ArmError, ArmErrorKind};
use crate::reconciler::{Backoff, Ticket};
use crate::time::Moment;

const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// A mark cuts a wait short, but a wave of marks must not turn a refusal into a flood of requests.
const HURRIED: Duration = Duration::from_millis(500);
/// A refusal counts once it has lasted this long. One alone can come from a role assignment that
/// has not reached every server.
const REFUSAL_LASTS: Duration = Duration::from_secs(2);
/// A 404 counts once it has lasted this long, since Resource Manager's caches can lag.
pub const NOT_FOUND_LASTS: Duration = Duration::from_secs(5);
/// A refused call is still retried this often, since someone may grant the role or lift the lock.
const SLOWEST_AFTER_REFUSAL: Duration = Duration::from_secs(15);
/// This many collisions with other writers in a row are routine, and are not reported.
const ROUTINE_COLLISIONS: u32 = 4;

/// The current run of failures of one kind of call.
#[derive(Debug, Default)]
pub struct Retry {
    backoff: Backoff,
    last: Option<Failure>,
}

#[derive(Debug)]
struct Failure {
    error: ArmError,
    request: Ticket,
    at: Moment,
    /// When the unbroken run of refusals and 404s began, if this failure is one of those.
    rejected_since: Option<Moment>,
}

impl Retry {
    /// Records a failure. Returns whether it is worth reporting and has not been reported yet.
    pub fn fail(&mut self, now: Moment, request: Ticket, error: &ArmError) -> bool {
        let is_same =
            |old: &ArmError| old.kind.as_str() == error.kind.as_str() && old.code == error.code;
        let was_reported = self.error().is_some_and(is_same);
        self.backoff.fail(now, LONGEST_BACKOFF);
        let is_rejection = matches!(error.kind, ArmErrorKind::Refused | ArmErrorKind::NotFound);
        let since = self
            .last
            .as_ref()
            .and_then(|last| last.rejected_since)
            .unwrap_or(now);
        let least_wait = match error.kind {
            ArmErrorKind::Throttled(wait) => wait,
            ArmErrorKind::Refused => Duration::from_millis(now.ms_since(since).div_ceil(2))
                .clamp(LONGEST_BACKOFF, SLOWEST_AFTER_REFUSAL),
            _ => Duration::ZERO,
        };
        self.backoff.until = self.backoff.until.max(now + least_wait);
        self.last = Some(Failure {
            error: error.clone(),
            request,
            at: now,
            rejected_since: is_rejection.then_some(since),
        });
        !was_reported && self.error().is_some()
    }

    /// Shortens the wait because a node has been marked, unless Azure asked for the wait.
    pub fn hurry(&mut self) {
        if let Some(last) = &self.last
            && !matches!(last.error.kind, ArmErrorKind::Throttled(_))
        {
            self.backoff.hurry(last.at + HURRIED);
        }
    }

    /// The earliest time for the next try.
    pub fn until(&self) -> Moment {
        self.backoff.until
    }

    pub fn is_failing(&self) -> bool {
        self.last.is_some()
    }

    /// The last error, unless it is a routine collision.
    pub fn error(&self) -> Option<&ArmError> {
        let error = &self.last.as_ref()?.error;
        let is_routine =
            error.kind == ArmErrorKind::Busy && self.backoff.failures <= ROUTINE_COLLISIONS;
        (!is_routine).then_some(error)
    }

    pub fn was_refused(&self) -> bool {
        self.refused_since(Ticket::default()).is_some()
    }

    /// The error of a request that was made after `ticket`, if it is a refusal or a 404 that has lasted.
    pub fn refused_since(&self, ticket: Ticket) -> Option<&ArmError> {
        let last = self.last.as_ref()?;
        let lasted = last.at.since(last.rejected_since?);
        let needed = match last.error.kind {
            ArmErrorKind::NotFound => NOT_FOUND_LASTS,
            _ => REFUSAL_LASTS,
        };
        (lasted >= needed && last.request > ticket).then_some(&last.error)
    }
}
