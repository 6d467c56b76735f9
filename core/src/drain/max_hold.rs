//! The bound on holds for the sake of whoever is waiting for the event: `events.*.maxHold`.

use std::time::Duration;

use crate::config::Settings;
use crate::protocol::Reason;
use crate::warning::ActiveWarning;

/// An event that would be approved is a restart or a scale-in, and someone is waiting for it.
const DEFAULT_IF_APPROVED: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MaxHold {
    longest: Option<Duration>,
    approves_terminate: bool,
}

impl MaxHold {
    pub fn new(warnings: &[ActiveWarning], settings: &Settings) -> Self {
        let bound = |warning: &ActiveWarning| {
            let configured = settings.events.policy(warning.reason).max_hold;
            configured.or(warning.would_be_approved.then_some(DEFAULT_IF_APPROVED))
        };
        let is_terminate = |w: &ActiveWarning| w.reason == Reason::Terminate && w.would_be_approved;
        Self {
            longest: warnings.iter().filter_map(bound).min(),
            approves_terminate: warnings.iter().any(is_terminate),
        }
    }

    /// The longest hold, counted from the start of the drain.
    pub fn longest(self) -> Duration {
        self.longest.unwrap_or(Duration::MAX)
    }

    /// One unapproved Terminate holds up the whole scale set's scale-in, so a pod's mere wish not to
    /// be disrupted does not delay it.
    pub fn allows_stopping_late(self) -> bool {
        !self.approves_terminate
    }
}
