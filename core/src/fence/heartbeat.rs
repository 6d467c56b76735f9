//! Follows a node's Lease. Silence is measured on the controller's own clock, so the node's may be wrong.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::{Moment, Now};

/// A node writes its own Lease, so the duration in it is kept within these bounds.
const SHORTEST_LEASE: Duration = Duration::from_secs(4);
const LONGEST_LEASE: Duration = Duration::from_mins(10);

/// One state of a node's Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    pub renewed: Timestamp,
    pub duration: Duration,
}

/// The last heartbeat, and when this replica first saw it.
#[derive(Clone, Copy, Debug)]
pub struct LastHeartbeat {
    pub heartbeat: Heartbeat,
    pub seen: Moment,
}

impl LastHeartbeat {
    pub fn new(now: Now, heartbeat: Heartbeat) -> Self {
        Self {
            heartbeat,
            seen: now.mono,
        }
    }

    fn lease(&self) -> Duration {
        self.heartbeat.duration.clamp(SHORTEST_LEASE, LONGEST_LEASE)
    }

    /// When the next heartbeat counts as missed. A kubelet renews after a quarter of the duration.
    pub fn missed_at(&self) -> Moment {
        self.seen + self.lease() * 3 / 10
    }

    /// When two heartbeats have been missed.
    pub fn stale_at(&self) -> Moment {
        self.seen + self.lease() * 11 / 20
    }
}
