//! How much time a wait for a replacement must leave a pod, so that it never kills one that would have
//! stopped cleanly.

use std::time::Duration;

use super::grace::{Grace, LEAST_GRACE};
use super::window::Window;
use crate::pod::{Pod, PreStop};
use crate::time::Moment;

/// A grace period of this length or less may be just the default, which says nothing of the pod's needs.
const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// Grace periods are whole seconds, so a timer that fires a little late must not cost the pod one.
const TIMER_SLACK: Duration = Duration::from_millis(200);

/// What is known of the time that a pod needs after SIGTERM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StopTime {
    grace: Grace,
    /// The value of `lastcall/stop-time`, rounded up to whole seconds.
    stated: Option<Duration>,
    pre_stop: PreStop,
}

impl StopTime {
    pub fn of(pod: &Pod, stated: Option<Duration>) -> Self {
        let whole_seconds = |time: Duration| Duration::from_secs_f64(time.as_secs_f64().ceil());
        Self {
            grace: Grace::of_pod(pod),
            stated: stated.map(whole_seconds),
            pre_stop: pod.pre_stop,
        }
    }

    /// The time that someone has chosen for the pod. The default grace period is nobody's choice.
    pub fn shown_need(self) -> Option<Duration> {
        let own = self.grace.own();
        self.stated.or(match self.pre_stop {
            _ if own != DEFAULT_GRACE => Some(own),
            PreStop::Sleep(sleep) => Some(own.min(sleep.saturating_add(Duration::from_secs(1)))),
            PreStop::None | PreStop::Unknown => None,
        })
    }

    /// When the pod has to be evicted to get the time that it has stated, whatever its phase.
    pub fn stated_deadline(self, window: Window) -> Option<Moment> {
        Some(self.latest_request_for(self.stated?, window))
    }

    /// The latest time of a hold. A pod that shows that it needs long, by a raised grace period or by a
    /// `preStop` hook of unknown length, loses none of its grace to one.
    pub fn hold_ends(self, window: Window) -> Moment {
        let own = self.grace.own();
        let guessed = match self.pre_stop {
            _ if own > DEFAULT_GRACE => own,
            PreStop::Unknown => own,
            PreStop::Sleep(sleep) => own.min(half(window).max(sleep.saturating_add(LEAST_GRACE))),
            PreStop::None => own.min(half(window)),
        };
        self.latest_request_for(self.stated.unwrap_or(guessed), window)
    }

    /// Until when a budget holds while a replacement is starting.
    pub fn budget_holds_until(self, window: Window) -> Moment {
        let guessed = self.grace.own().min(half(window));
        self.latest_request_for(self.stated.unwrap_or(guessed), window)
    }

    fn latest_request_for(self, needed: Duration, window: Window) -> Moment {
        self.grace
            .latest_request_for(needed.saturating_add(TIMER_SLACK), window)
    }
}

fn half(window: Window) -> Duration {
    window.length() / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The grace that a pod gets if its hold runs to the end, in a window of 28 s.
    fn left(grace: u64, pre_stop: PreStop, stated_ms: Option<u64>) -> u64 {
        let pod = Pod {
            grace: Duration::from_secs(grace),
            pre_stop,
            ..Pod::default()
        };
        let window = Window::of(28);
        let ends = StopTime::of(&pod, stated_ms.map(Duration::from_millis)).hold_ends(window);
        Grace::of_pod(&pod).granted(window, ends).as_secs()
    }

    #[test]
    fn a_hold_leaves_the_stated_time_or_else_the_grace_or_half_of_the_window() {
        assert_eq!(left(30, PreStop::None, None), 14);
        assert_eq!(left(10, PreStop::None, None), 10);
        assert_eq!(left(30, PreStop::None, Some(19_500)), 20);
        assert_eq!(left(600, PreStop::Unknown, Some(6000)), 6);
    }

    #[test]
    fn a_pod_that_shows_that_it_needs_long_is_not_held() {
        assert_eq!(left(31, PreStop::None, None), 28);
        assert_eq!(left(30, PreStop::Unknown, None), 28);
        assert_eq!(left(30, PreStop::Sleep(Duration::from_secs(15)), None), 20);
    }
}
