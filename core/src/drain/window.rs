//! The time that a drain has, and the moments in it that several rules refer to.

use std::time::Duration;

use crate::time::Moment;

/// Unless the notice is short, every phase has started this long before the window ends. That leaves the least useful grace
/// period, and time for the kubelet to act on it.
pub const START_ALL_PHASES_BEFORE: Duration = Duration::from_secs(8);

/// A drain with this much time need not hurry.
pub const LONG_NOTICE: Duration = Duration::from_mins(2);

/// With less time than this, the kubelet's own delays would be most of a phase, so all start together.
const LEAST_TIME_FOR_ORDER: Duration = Duration::from_secs(6);
/// On a short notice, the phases also share this much of the margin.
const SHARED_MARGIN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub start: Moment,
    /// The deadline less the margin.
    pub stop_by: Moment,
    pub margin: Duration,
}

impl Window {
    pub fn length(self) -> Duration {
        self.stop_by.since(self.start)
    }

    /// Whether keeping the last seconds free would leave too little time for the phases' order.
    fn is_short(self) -> bool {
        self.length() < START_ALL_PHASES_BEFORE * 2
    }

    /// The end of the time that the phases share.
    pub fn phases_end(self) -> Moment {
        if self.is_short() {
            self.stop_by + self.margin.min(SHARED_MARGIN)
        } else {
            self.stop_by
        }
    }

    /// The moment by which every phase has handed over. On a short notice the last phase keeps a third
    /// of the time.
    pub fn last_handover(self) -> Moment {
        let time = self.phases_end().since(self.start);
        if self.is_short() && time >= LEAST_TIME_FOR_ORDER {
            self.start + (time * 2 / 3).min(START_ALL_PHASES_BEFORE)
        } else {
            self.latest_start()
        }
    }

    /// The moment after which nothing waits for the ack, an unmount or a phase's `after`.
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
            margin: Duration::from_secs(2),
        }
    }
}
