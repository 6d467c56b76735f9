//! When to reconcile again, and how long to back off after an error.

use std::time::Duration;

use jiff::Timestamp;

/// Retries stay quick for this many failures, which outlasts a Spot notice.
const QUICK_FAILURES: u32 = 30;
const SLOW_RETRY: Duration = Duration::from_secs(15);
/// The wall clock can step, so a wait for a wall time is checked this often.
const WALL_CHECK: Duration = Duration::from_secs(5);

/// One instant on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The time since any fixed start. This clock never goes back.
    pub mono: Duration,
    pub wall: Timestamp,
}

/// Tells whether a time has come, and remembers the earliest that has not. Asking is what sets the
/// alarm, so no timer can be forgotten.
pub struct Alarm {
    now: Now,
    next: Option<Duration>,
}

impl Alarm {
    pub fn new(now: Now) -> Self {
        Self { now, next: None }
    }

    pub fn now(&self) -> Duration {
        self.now.mono
    }

    /// When to wake up.
    pub fn next(&self) -> Option<Duration> {
        self.next
    }

    pub fn reached(&mut self, time: Duration) -> bool {
        let reached = time <= self.now.mono;
        if !reached && self.next.is_none_or(|next| time < next) {
            self.next = Some(time);
        }
        reached
    }

    pub fn reached_wall(&mut self, time: Timestamp) -> bool {
        let left = Duration::try_from(time.duration_since(self.now.wall)).unwrap_or_default();
        self.reached(self.now.mono + left.min(WALL_CHECK))
    }
}

/// An exponential back-off that starts at 100 ms.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    pub failures: u32,
    pub until: Duration,
}

impl Backoff {
    /// Counts a failure. `longest` caps the wait until the quick retries are used up.
    pub fn fail(&mut self, now: Duration, longest: Duration) {
        let wait = if self.failures < QUICK_FAILURES {
            Duration::from_millis(100 << self.failures.min(8)).min(longest)
        } else {
            SLOW_RETRY
        };
        self.failures = self.failures.saturating_add(1);
        self.until = now + wait;
    }

    /// Ends the wait by `time`, and gives back most of the quick retries.
    pub fn hurry(&mut self, time: Duration) {
        self.until = self.until.min(time);
        self.failures = self.failures.min(QUICK_FAILURES / 4);
    }
}
