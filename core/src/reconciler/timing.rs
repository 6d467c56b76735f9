//! When to reconcile again, and how long to back off after an error.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::{Moment, Now};

/// Retries stay quick for this many failures, which outlasts a Spot notice.
const QUICK_FAILURES: u32 = 30;
const SLOW_RETRY: Duration = Duration::from_secs(15);
/// The wall clock can step, so a wait for a wall time is checked this often.
const WALL_CHECK: Duration = Duration::from_secs(5);

/// The moment at which to look whether the wall clock has reached `time`. That is now if it has.
pub fn wall_check(now: Now, time: Timestamp) -> Moment {
    now.moment_of(time).min(now.mono + WALL_CHECK)
}

/// An exponential back-off that starts at 100 ms.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    pub failures: u32,
    pub until: Moment,
}

impl Backoff {
    /// Counts a failure. `longest` caps the wait until the quick retries are used up.
    pub fn fail(&mut self, now: Moment, longest: Duration) {
        let wait = if self.failures < QUICK_FAILURES {
            Duration::from_millis(100 << self.failures.min(8)).min(longest)
        } else {
            SLOW_RETRY
        };
        self.failures = self.failures.saturating_add(1);
        self.until = now + wait;
    }

    /// Ends the wait by `time`, and gives back most of the quick retries.
    pub fn hurry(&mut self, time: Moment) {
        self.until = self.until.min(time);
        self.failures = self.failures.min(QUICK_FAILURES / 4);
    }
}
