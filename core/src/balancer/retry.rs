//! When a failed call to Resource Manager is tried again, and when it counts as refused.

use std::time::Duration;

use super::arm_error::{ArmError, ArmErrorKind};
use crate::reconciler::{Backoff, Ticket};

const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// A mark cuts a wait short, but a wave of marks must not turn a refusal into a flood of requests.
const HURRIED: Duration = Duration::from_millis(500);
/// A refused call is still retried, since someone may grant the role or lift the lock.
const AFTER_REFUSAL: Duration = Duration::from_secs(15);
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
    at: Duration,
}

impl Retry {
    /// Records a failure. Returns whether it is worth reporting and has not been reported yet.
    pub fn fail(&mut self, now: Duration, request: Ticket, error: &ArmError) -> bool {
        let is_same =
            |old: &ArmError| old.kind.as_str() == error.kind.as_str() && old.code == error.code;
        let was_reported = self.error().is_some_and(is_same);
        self.backoff.fail(now, LONGEST_BACKOFF);
        let least_wait = match error.kind {
            ArmErrorKind::Throttled(wait) => wait,
            ArmErrorKind::Refused => AFTER_REFUSAL,
            _ => Duration::ZERO,
        };
        self.backoff.until = self.backoff.until.max(now + least_wait);
        self.last = Some(Failure {
            error: error.clone(),
            request,
            at: now,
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
    pub fn until(&self) -> Duration {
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

    /// The refusal of a request that was made after `ticket`.
    pub fn refused_since(&self, ticket: Ticket) -> Option<&ArmError> {
        let last = self.last.as_ref()?;
        (last.error.kind == ArmErrorKind::Refused && last.request > ticket).then_some(&last.error)
    }
}
