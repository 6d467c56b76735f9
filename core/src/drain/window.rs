//! The time that a drain has, and the moments in it that several rules refer to.

use std::time::Duration;

use crate::time::Moment;

/// Every phase has started this long before the window ends. That leaves the least useful grace
/// period, and time for the kubelet to act on it.
pub const START_ALL_PHASES_BEFORE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub start: Moment,
    /// The deadline less the margin.
    pub stop_by: Moment,
}

impl Window {
    pub fn length(self) -> Duration {
        self.stop_by.since(self.start)
    }

    /// The moment by which every phase has started and every hold has ended.
    pub fn latest_start(self) -> Moment {
        self.stop_by - START_ALL_PHASES_BEFORE
    }

    /// The middle of the window, or the latest start if that comes first.
    pub fn halfway(self) -> Moment {
        (self.start + self.length() / 2).min(self.latest_start())
    }

    /// A window of this many seconds, which starts at boot.
    #[cfg(test)]
    pub fn of(seconds: u64) -> Self {
        Self {
            start: Moment(0),
            stop_by: Moment(seconds * 1000),
        }
    }
}
