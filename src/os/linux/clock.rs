//! The real clocks.

use std::time::Duration;

use lastcall_core::drain::{Moment, Now};
use tokio::time::Instant;

/// Counts from boot, so that an agent can resume from the times that the last one wrote.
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
            // Of a boot whose age is unknown, it is safer to assume that it is not fresh.
            uptime: Moment(0) + uptime.unwrap_or(Duration::from_hours(24)),
        }
    }

    pub fn now(self) -> Now {
        Now {
            mono: self.moment(Instant::now()),
            wall: jiff::Timestamp::now(),
        }
    }

    pub fn moment(self, instant: Instant) -> Moment {
        self.uptime + instant.saturating_duration_since(self.started)
    }

    /// At most a year ahead, which no clock overflows on.
    pub fn instant(self, moment: Moment) -> Instant {
        let latest = self.started.elapsed() + Duration::from_hours(365 * 24);
        self.started + moment.since(self.uptime).min(latest)
    }
}

/// Without the kernel's id, each start counts as a new boot, and nothing is resumed.
pub fn boot_id() -> String {
    match std::fs::read_to_string("/proc/sys/kernel/random/boot_id") {
        Ok(id) => id.trim().to_owned(),
        Err(_) => lastcall_core::protocol::new_id(&mut fastrand::Rng::new()),
    }
}
