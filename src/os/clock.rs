//! Reads the machine's clocks for the core, which has none, and identifies the current boot.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use lastcall_core::time::{Moment, Now};
use tokio::time::Instant;

use super::boot;

/// A monotonic clock that counts from boot, so that a restarted agent can use the times that the
/// previous one wrote.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    uptime: Moment,
    /// What is added to this machine's wall clock.
    correction: SignedDuration,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            // If the uptime is unknown, it is safer to assume that the boot is not recent.
            uptime: Moment(0) + boot::uptime().unwrap_or(Duration::from_hours(24)),
            correction: SignedDuration::ZERO,
        }
    }

    /// Takes `wall` as the present time. The machine's own clock is not changed.
    pub fn correct_to(&mut self, wall: Timestamp) {
        self.correction = wall.duration_since(Timestamp::now());
    }

    pub fn now(self) -> Now {
        let local = Timestamp::now();
        Now {
            mono: self.moment(Instant::now()),
            wall: local.checked_add(self.correction).unwrap_or(local),
        }
    }

    /// Converts tokio's time to the core's.
    pub fn moment(self, instant: Instant) -> Moment {
        self.uptime + instant.saturating_duration_since(self.started)
    }

    /// Converts the core's time to tokio's. The result is at most a year ahead, so it cannot
    /// overflow.
    pub fn instant(self, moment: Moment) -> Instant {
        let latest = self.started.elapsed() + Duration::from_hours(365 * 24);
        self.started + moment.since(self.uptime).min(latest)
    }
}

/// The id of this boot. If that cannot be read the id is random, so each start counts as a new boot and
/// nothing is resumed.
pub fn boot_id() -> String {
    boot::id().unwrap_or_else(|| lastcall_core::protocol::new_id(&mut fastrand::Rng::new()))
}
