//! When to look again, and when to try again.

use std::time::Duration;

use super::{Now, Ticket};
use crate::balancer::{Fault, Kind};

/// A mark cuts a wait short, but a wave of marks must not turn a refusal into a flood of requests.
const HURRIED: Duration = Duration::from_millis(500);
/// Someone may grant the role or lift the lock.
const AFTER_REFUSAL: Duration = Duration::from_secs(15);
/// Retries stay quick for this many failures, which outlasts a Spot notice.
const QUICK_FAILURES: u32 = 30;
const SLOW: Duration = Duration::from_secs(15);
/// The wall clock can step, so a wait for a wall time is checked this often.
const WALL_CHECK: Duration = Duration::from_secs(5);

/// Remembers the earliest of the times that were asked about and have not come yet.
pub struct Alarm {
    now: Now,
    pub next: Option<Duration>,
}

impl Alarm {
    pub fn new(now: Now) -> Self {
        Self { now, next: None }
    }

    pub fn now(&self) -> Duration {
        self.now.mono
    }

    pub fn reached(&mut self, time: Duration) -> bool {
        let reached = time <= self.now.mono;
        if !reached && self.next.is_none_or(|next| time < next) {
            self.next = Some(time);
        }
        reached
    }

    pub fn reached_wall(&mut self, time: jiff::Timestamp) -> bool {
        let left = Duration::try_from(time.duration_since(self.now.wall)).unwrap_or_default();
        self.reached(self.now.mono + left.min(WALL_CHECK))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    pub failures: u32,
    pub until: Duration,
}

impl Backoff {
    pub fn fail(&mut self, now: Duration, longest: Duration) {
        let wait = Duration::from_millis(100 << self.failures.min(8)).min(longest);
        let quick = self.failures < QUICK_FAILURES;
        self.failures = self.failures.saturating_add(1);
        self.until = now + if quick { wait } else { SLOW };
    }
}

/// The run of failures of one kind of ARM call.
#[derive(Debug, Default)]
pub struct Retry {
    backoff: Backoff,
    last: Option<(Fault, Ticket, Duration)>,
}

impl Retry {
    /// Whether this fault is news.
    pub fn fail(&mut self, now: Duration, ticket: Ticket, fault: &Fault) -> bool {
        let same = |old: &Fault| old.kind.as_str() == fault.kind.as_str() && old.code == fault.code;
        let was_told = self.trouble().is_some_and(same);
        self.backoff.fail(now, Duration::from_secs(1));
        self.backoff.until = self.backoff.until.max(match fault.kind {
            Kind::Throttled(wait) => now + wait,
            Kind::Refused => now + AFTER_REFUSAL,
            Kind::Busy | Kind::Gone | Kind::Unavailable => now,
        });
        self.last = Some((fault.clone(), ticket, now));
        !was_told && self.trouble().is_some()
    }

    pub fn hurry(&mut self) {
        if let Some((fault, _, when)) = &self.last
            && !matches!(fault.kind, Kind::Throttled(_))
        {
            self.backoff.until = self.backoff.until.min(*when + HURRIED);
            self.backoff.failures = self.backoff.failures.min(QUICK_FAILURES / 4);
        }
    }

    pub fn until(&self) -> Duration {
        self.backoff.until
    }

    pub fn is_failing(&self) -> bool {
        self.last.is_some()
    }

    /// The last fault, unless it is one of the few collisions that are routine.
    pub fn trouble(&self) -> Option<&Fault> {
        let (fault, ..) = self.last.as_ref()?;
        (fault.kind != Kind::Busy || self.backoff.failures > 4).then_some(fault)
    }

    pub fn was_refused(&self) -> bool {
        self.refused_since(Ticket::default()).is_some()
    }

    /// The refusal of a request that was made after `ticket`.
    pub fn refused_since(&self, ticket: Ticket) -> Option<&Fault> {
        let (fault, sent, _) = self.last.as_ref()?;
        (fault.kind == Kind::Refused && *sent > ticket).then_some(fault)
    }
}
