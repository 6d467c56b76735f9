//! A warning's deadline on the monotonic clock, so that a wrong or stepped VM clock does no harm.

use std::time::Duration;

use jiff::Timestamp;

use super::Timing;
use crate::time::Now;

/// The server's time has whole seconds, so a smaller difference between two replies means nothing.
const CLOCK_NOISE: Duration = Duration::from_secs(1);

/// The present on the cloud's clock, as one reply shows it.
#[derive(Clone, Copy, Debug)]
pub struct CloudClock {
    now: Now,
    /// The reply carried the server's time. Without it, the VM's own clock stands in.
    measured: bool,
}

impl CloudClock {
    /// `server_time` is cut to whole seconds. A VM clock that falls within that second is the finer
    /// measure, and otherwise the end of the second is the safe one.
    pub fn new(mut now: Now, server_time: Option<Timestamp>) -> Self {
        if let Some(from) = server_time
            && let Ok(until) = from.checked_add(Duration::from_secs(1))
            && !(from..until).contains(&now.wall)
        {
            now.wall = until;
        }
        Self {
            now,
            measured: server_time.is_some(),
        }
    }

    pub fn now(self) -> Now {
        self.now
    }

    /// The deadline of a warning that is seen for the first time.
    pub fn first_deadline(self, timing: Timing) -> Now {
        match timing {
            Timing::At(wall) => Now {
                mono: self.now.moment_of(wall),
                wall,
            },
            Timing::Within(notice) => self.now.at(self.now.mono + notice),
            Timing::Started | Timing::Unknown => self.now,
        }
    }

    /// The deadline that replaces `known`, if this sighting gives reason to change it.
    pub fn revised_deadline(self, known: Now, timing: Timing) -> Option<Now> {
        let fresh = self.first_deadline(timing);
        let changed = match timing {
            Timing::Started => fresh.mono < known.mono,
            Timing::At(wall) => {
                // The first reply may have been slow, or the VM may have been paused since. Only
                // the server's time shows that.
                let lost_time = self.measured && fresh.mono + CLOCK_NOISE < known.mono;
                wall != known.wall || lost_time
            }
            Timing::Within(_) | Timing::Unknown => false,
        };
        changed.then_some(fresh)
    }
}
