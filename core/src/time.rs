//! Time as a value. All arithmetic saturates, so no date from outside can overflow it.

use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// Milliseconds since boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    /// The time that has passed since `earlier`, or zero if that moment is still to come.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.ms_since(earlier))
    }

    pub fn ms_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

/// One instant on both clocks. Deadlines are kept on `mono`; `wall` is for talking to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    pub mono: Moment,
    pub wall: Timestamp,
}

impl Now {
    /// The same clocks at another moment.
    pub fn at(self, mono: Moment) -> Self {
        let shift = SignedDuration::from_millis((mono.0 as i64).saturating_sub(self.mono.0 as i64));
        let wall = self.wall.saturating_add(shift).unwrap_or(self.wall);
        Self { mono, wall }
    }

    /// The moment at which the wall clock reaches `wall`, or the present if it already has.
    pub fn moment_of(self, wall: Timestamp) -> Moment {
        self.mono + Duration::try_from(wall.duration_since(self.wall)).unwrap_or_default()
    }
}

/// Answers whether a moment has come, and remembers the earliest one that has not.
///
/// Asking is what sets the alarm, so a rule cannot wait for a moment and forget to wake up for it.
#[derive(Debug)]
pub struct Alarm {
    now: Moment,
    wake: Option<Moment>,
}

impl Alarm {
    pub fn new(now: Moment) -> Self {
        Self { now, wake: None }
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn reached(&mut self, moment: Moment) -> bool {
        if moment > self.now {
            self.wake = Some(self.wake.map_or(moment, |wake| wake.min(moment)));
        }
        moment <= self.now
    }

    /// The earliest future moment that a rule has asked about.
    pub fn wake(&self) -> Option<Moment> {
        self.wake
    }
}
