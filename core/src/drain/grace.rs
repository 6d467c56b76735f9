//! How much grace a pod gets: its own grace period, cut to the time that is left.

use std::time::Duration;

use super::window::Window;
use crate::pod::Pod;
use crate::time::Moment;

/// A shorter grace period than this is of use to few programs, even if the VM may go sooner.
pub const LEAST_GRACE: Duration = Duration::from_secs(5);
/// The time that is set aside for a disk to be unmounted.
const UNMOUNT: Duration = Duration::from_secs(5);
/// The time for a request to reach the kubelet, and for its result to come back.
const REQUEST_SLACK: Duration = Duration::from_secs(3);
/// With less time than this, the pod's own shutdown matters more than the unmount.
const UNMOUNT_IF_LEFT: Duration = Duration::from_secs(15);

/// The time that a pod, unit or command would like to have for stopping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grace {
    own: Duration,
    has_volume: bool,
}

impl Grace {
    /// A command has no grace period of its own, and may use all the time that there is.
    pub const UNLIMITED: Self = Self::of(Duration::MAX);

    pub const fn of(own: Duration) -> Self {
        Self {
            own,
            has_volume: false,
        }
    }

    pub fn of_pod(pod: &Pod) -> Self {
        Self {
            own: pod.grace.max(Duration::from_secs(1)),
            has_volume: !pod.claims.is_empty(),
        }
    }

    pub fn own(self) -> Duration {
        self.own
    }

    pub fn has_volume(self) -> bool {
        self.has_volume
    }

    /// The time that it takes to stop and to unmount, with nothing cut.
    pub fn with_unmount(self) -> Duration {
        if self.has_volume {
            self.own.saturating_add(UNMOUNT)
        } else {
            self.own
        }
    }

    /// The grace period for a request that is sent at `now`. The first request has to be right,
    /// because the kubelet never shortens a grace period that has begun.
    pub fn granted(self, window: Window, now: Moment) -> Duration {
        let mut left = window.stop_by.since(now);
        if self.has_volume && left >= UNMOUNT_IF_LEFT {
            left -= UNMOUNT;
        }
        let seconds = self.own.min(left.max(LEAST_GRACE)).as_secs();
        // Zero would remove the Pod object without waiting for its containers.
        Duration::from_secs(seconds.max(1))
    }

    /// The last moment for a request that leaves the whole grace period.
    pub fn last_moment(self, window: Window) -> Moment {
        self.latest_request_for(self.own.saturating_add(REQUEST_SLACK), window)
    }

    /// The last moment for a request that is granted `needed`, with time for the unmount besides.
    pub fn latest_request_for(self, mut needed: Duration, window: Window) -> Moment {
        if self.has_volume && needed >= UNMOUNT_IF_LEFT {
            needed = needed.saturating_add(UNMOUNT);
        }
        window.stop_by - needed
    }

    /// When waiting for an eviction starts to cost the pod too much. Even a pod whose grace period can
    /// never fit waits for the first quarter of the window.
    pub fn override_time(self, window: Window) -> Moment {
        self.last_moment(window)
            .max(window.start + window.length() / 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grace(seconds: u64, has_volume: bool) -> Grace {
        Grace {
            own: Duration::from_secs(seconds),
            has_volume,
        }
    }

    #[test]
    fn a_pod_keeps_its_grace_unless_the_window_is_shorter() {
        let granted = |grace: Grace, window| grace.granted(Window::of(window), Moment(0)).as_secs();
        assert_eq!(granted(grace(10, false), 28), 10);
        assert_eq!(granted(grace(60, false), 28), 28);
        assert_eq!(granted(grace(60, true), 28), 23, "5 s are for the unmount");
        assert_eq!(granted(grace(60, false), 0), 5, "the least useful grace");
    }

    #[test]
    fn a_request_at_the_last_moment_cuts_nothing() {
        let window = Window::of(300);
        for seconds in 1..200 {
            for grace in [grace(seconds, false), grace(seconds, true)] {
                let at = grace.last_moment(window);
                assert_eq!(grace.granted(window, at), grace.own(), "{grace:?}");
            }
        }
    }
}
