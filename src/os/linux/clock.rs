//! Reads the machine's clocks for the core, which has none, and identifies the current boot.

use std::time::Duration;

use lastcall_core::time::{Moment, Now};
use tokio::time::Instant;

/// A monotonic clock that counts from boot, so that a restarted agent can use the times that the
/// previous one wrote.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    uptime: Moment,
}

impl Clock {
    pub fn start() -> Self {
        let text = std::fs::read_to_string("/proc/uptime").unwrap_or_default();
        let seconds = text.split(' ').next().and_then(|field| field.parse().ok());
        let uptime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Self {
            started: Instant::now(),
            // If the uptime is unknown, it is safer to assume that the boot is not recent.
            uptime: Moment(0) + uptime.unwrap_or(Duration::from_hours(24)),
        }
    }

    pub fn now(self) -> Now {
        Now {
            mono: self.moment(Instant::now()),
            wall: jiff::Timestamp::now(),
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

/// The kernel's id for this boot. If that cannot be read the id is random, so each start counts as
/// a new boot and nothing is resumed.
pub fn boot_id() -> String {
    match std::fs::read_to_string("/proc/sys/kernel/random/boot_id") {
        Ok(id) => id.trim().to_owned(),
        Err(_) => lastcall_core::protocol::new_id(&mut fastrand::Rng::new()),
    }
}
