//! Why an item waits although its phase has started. Every hold has a reason and a latest time.

use super::item::{Item, ItemKey};
use super::observed::Observed;
use super::window::Window;
use crate::config::{HoldPods, Settings};
use crate::pod::{Pod, Role};
use crate::time::{Alarm, Moment};

/// What an item can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    /// A serving pod keeps running until the node is out of its load balancers.
    Ack,
    /// A DaemonSet pod keeps running until the other pods' disks are unmounted, since it may be the
    /// storage plugin.
    Unmount,
}

/// What the drain is still waiting for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pending {
    pub ack: bool,
    pub unmounts: bool,
}

/// The holds that apply during one poll.
pub struct Holds<'a> {
    settings: &'a Settings,
    seen: &'a Observed,
    window: Window,
    standalone: bool,
    pending: Pending,
}

impl<'a> Holds<'a> {
    pub fn new(
        settings: &'a Settings,
        seen: &'a Observed,
        window: Window,
        standalone: bool,
        pending: Pending,
    ) -> Self {
        Self {
            settings,
            seen,
            window,
            standalone,
            pending,
        }
    }

    /// Whether the item has to wait now. An item that has been sent a request is never held again.
    pub fn is_held(&self, alarm: &mut Alarm, key: &ItemKey, item: &Item) -> bool {
        let mut holds = [Hold::Ack, Hold::Unmount].into_iter();
        item.first_request().is_none()
            && holds
                .any(|hold| self.applies(hold, key, item) && !alarm.reached(self.ends(hold, item)))
    }

    fn applies(&self, hold: Hold, key: &ItemKey, item: &Item) -> bool {
        match hold {
            Hold::Ack => self.pending.ack && self.waits_for_ack(key),
            Hold::Unmount => self.pending.unmounts && item.is_daemon_set,
        }
    }

    /// The latest time of a hold.
    fn ends(&self, hold: Hold, item: &Item) -> Moment {
        let window = self.window;
        let wanted = match hold {
            Hold::Ack => window.start + self.settings.ack.hold_for.min(window.length() / 3),
            Hold::Unmount => item.grace.last_moment(window).max(window.halfway()),
        };
        wanted.min(window.latest_start())
    }

    /// Whether the item is one that keeps running until the node is out of its load balancers.
    pub fn waits_for_ack(&self, key: &ItemKey) -> bool {
        match (self.settings.ack.hold_pods, key) {
            (HoldPods::None, _) => false,
            (HoldPods::All, _) => true,
            (HoldPods::Serving, ItemKey::Pod(uid)) => {
                let pod = self.seen.pods.get(uid);
                pod.is_some_and(|pod| pod.role == Role::Controller || self.may_be_serving(pod))
            }
            (HoldPods::Serving, ItemKey::GonePod(_)) => false,
            // On a plain VM nothing says which task serves traffic, so each is taken to.
            (HoldPods::Serving, ItemKey::Task(_)) => self.standalone,
        }
    }

    /// While the Services are unknown any pod may be serving, and a short wait is the cheaper error.
    fn may_be_serving(&self, pod: &Pod) -> bool {
        let services = self.seen.serving.as_ref();
        services.is_none_or(|services| services.iter().any(|service| service.covers(pod)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// When the hold of a pod with 30 s of grace ends, in a window of this many seconds.
    fn held_until(role: Role, pending: Pending, window: u64) -> Option<Moment> {
        let pod = Pod {
            role,
            grace: Duration::from_secs(30),
            ..Pod::default()
        };
        let mut seen = Observed::default();
        seen.pods.insert(pod.uid.clone(), pod.clone());
        let settings = Settings::default();
        let holds = Holds::new(&settings, &seen, Window::of(window), false, pending);
        let mut alarm = Alarm::new(Moment(0));
        holds.is_held(
            &mut alarm,
            &ItemKey::Pod(pod.uid.clone()),
            &Item::for_pod(&pod, 0),
        );
        alarm.wake()
    }

    #[test]
    fn the_ack_holds_a_pod_for_hold_for_or_a_third_of_the_window() {
        let ack = Pending {
            ack: true,
            ..Pending::default()
        };
        assert_eq!(held_until(Role::Workload, ack, 300), Some(Moment(10_000)));
        assert_eq!(held_until(Role::Workload, ack, 18), Some(Moment(6000)));
        assert_eq!(held_until(Role::Workload, ack, 8), None);
    }

    #[test]
    fn unmounts_hold_only_a_daemon_set_pod_and_leave_it_its_grace() {
        let unmounts = Pending {
            unmounts: true,
            ..Pending::default()
        };
        assert_eq!(
            held_until(Role::DaemonSet, unmounts, 300),
            Some(Moment(267_000))
        );
        assert_eq!(
            held_until(Role::DaemonSet, unmounts, 28),
            Some(Moment(14_000))
        );
        assert_eq!(held_until(Role::Workload, unmounts, 300), None);
    }
}
