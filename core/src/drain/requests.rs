//! The state of the evictions and deletes that have been sent for one pod.

use std::time::Duration;

use crate::protocol::StoppedBy;
use crate::time::Moment;

/// One kind of request for one pod, over all its attempts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attempts {
    /// When the request that is still unanswered was sent.
    pub in_flight: Option<Moment>,
    /// When an attempt last ended in a refusal or an error.
    pub last_failure: Option<Moment>,
    /// The grace period of the latest attempt.
    pub grace: Duration,
    /// How many attempts were sent while an earlier one was unanswered.
    pub resent: u32,
    /// An attempt got no clear answer, so it may have been carried out.
    pub inconclusive: bool,
}

impl Attempts {
    pub fn on_sent(&mut self, now: Moment, grace: Duration) {
        if self.in_flight.replace(now).is_some() {
            self.resent = self.resent.saturating_add(1);
        }
        self.grace = grace;
    }

    pub fn may_have_worked(&self) -> bool {
        self.in_flight.is_some() || self.inconclusive
    }
}

/// What stands in the way of a pod's eviction, from the mildest to the most definite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum EvictionState {
    #[default]
    Unobstructed,
    /// The API server has answered evictions only with errors, or not at all, for too long.
    Stalled,
    /// A budget, a webhook or RBAC has refused an eviction.
    Refused,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Requests {
    pub state: EvictionState,
    pub evict: Attempts,
    pub delete: Attempts,
    /// When the API server last accepted a request.
    pub accepted: Option<Moment>,
}

impl Requests {
    /// Only a delete that follows a real refusal overrides anything.
    pub fn delete_counts_as(&self) -> StoppedBy {
        if self.state == EvictionState::Refused {
            StoppedBy::Override
        } else {
            StoppedBy::Fallback
        }
    }

    pub fn is_obstructed(&self) -> bool {
        self.state != EvictionState::Unobstructed
    }
}
