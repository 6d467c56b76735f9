//! Why an item waits although its phase has started. Every hold has a reason and a latest time.

use super::item::{Item, ItemKey};
use super::observed::Observed;
use super::window::Window;
use crate::config::{HoldPods, Settings};
use crate::pod::{Pod, Role};
use crate::time::{Alarm, Moment};

/// The holds that apply during one poll.
pub struct Holds<'a> {
    settings: &'a Settings,
    seen: &'a Observed,
    window: Window,
    standalone: bool,
    ack_is_pending: bool,
}

impl<'a> Holds<'a> {
    pub fn new(
        settings: &'a Settings,
        seen: &'a Observed,
        window: Window,
        standalone: bool,
        ack_is_pending: bool,
    ) -> Self {
        Self {
            settings,
            seen,
            window,
            standalone,
            ack_is_pending,
        }
    }

    /// Whether the item has to wait now. An item that has been sent a request is never held again.
    pub fn is_held(&self, alarm: &mut Alarm, key: &ItemKey, item: &Item) -> bool {
        item.first_request().is_none()
            && self.ack_is_pending
            && self.waits_for_ack(key)
            && !alarm.reached(self.ack_hold_ends())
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

    fn ack_hold_ends(&self) -> Moment {
        let longest = self.settings.ack.hold_for.min(self.window.length() / 3);
        (self.window.start + longest).min(self.window.latest_start())
    }
}
