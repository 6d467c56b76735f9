//! Why an item waits although its phase has started. Every hold has a reason and a latest time.

use std::time::Duration;

use super::advice::Advice;
use super::deadline::Terms;
use super::item::{Item, ItemKey};
use super::observed::Observed;
use crate::config::{EventAction, HoldPods, Settings};
use crate::pod::{Pod, Role};
use crate::pod_preferences::waits_for_completion;
use crate::time::{Alarm, Moment};

/// A pod that stops late may be replaced this long before its last moment.
const REPLACED_AHEAD: Duration = Duration::from_mins(2);

/// What an item can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Hold {
    /// The VM is only at risk, so the pod stays unless it has somewhere to go.
    Advisory,
    /// The pod has asked to be stopped as late as still leaves it its whole grace period.
    StopLate,
    /// The controller says that the pod's workload or budget needs it until a replacement is Ready.
    Replacement,
    /// A serving pod keeps running until the node is out of its load balancers.
    Ack,
    /// A serving pod keeps running while the load balancers act on the Node's exclude label.
    Deregistration,
    /// A DaemonSet pod keeps running until the other pods' disks are unmounted, since it may be the
    /// storage plugin.
    Unmount,
    /// A pod waits a moment, in case the controller wants to hold it or lets it be withdrawn.
    FirstAnswer,
}

/// What the drain is still waiting for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pending {
    pub ack: bool,
    pub deregistration: bool,
    pub unmounts: bool,
}

/// The holds that apply during one poll.
pub struct Holds<'a> {
    settings: &'a Settings,
    seen: &'a Observed,
    terms: &'a Terms,
    advice: &'a Advice,
    standalone: bool,
    pending: Pending,
}

impl<'a> Holds<'a> {
    pub fn new(
        settings: &'a Settings,
        seen: &'a Observed,
        terms: &'a Terms,
        advice: &'a Advice,
        standalone: bool,
        pending: Pending,
    ) -> Self {
        Self {
            settings,
            seen,
            terms,
            advice,
            standalone,
            pending,
        }
    }

    /// What the item has to wait for now, and until when at the latest.
    pub fn on(&self, alarm: &mut Alarm, key: &ItemKey, item: &Item) -> Option<(Hold, Moment)> {
        <Hold as strum::VariantArray>::VARIANTS
            .iter()
            .find_map(|&hold| {
                let ends = self
                    .ends(hold, item)
                    .filter(|_| self.applies(hold, key, item))?;
                (!alarm.reached(ends)).then_some((hold, ends))
            })
    }

    /// Whether a pod that stops late should stay in its ReplicaSet for now. Once it is released, no
    /// rollout reaches it, and a cancelled notice costs it its life.
    pub fn defers_replacement(&self, alarm: &mut Alarm, key: &ItemKey, item: &Item) -> bool {
        let is_far = |ends| self.terms.is_advisory() || !alarm.reached(ends - REPLACED_AHEAD);
        self.applies(Hold::StopLate, key, item)
            && self.ends(Hold::StopLate, item).is_some_and(is_far)
    }

    fn applies(&self, hold: Hold, key: &ItemKey, item: &Item) -> bool {
        let pod = self.seen.pod_of(key);
        let wishes = item.wishes.as_ref();
        match hold {
            Hold::Advisory => {
                let advice = pod
                    .map(|pod| self.advice.about(&pod.uid))
                    .unwrap_or_default();
                let prepares = self.settings.events.rebalance.action == EventAction::Prepare;
                let must_stay = advice.hold.is_some() || (prepares && !advice.replaced);
                must_stay && !item.requests.evict.may_have_worked()
            }
            // A refused eviction has changed nothing, so the controller can still hold the pod.
            Hold::Replacement => {
                let is_advised = pod.is_some_and(|pod| self.advice.about(&pod.uid).hold.is_some());
                is_advised && !item.requests.evict.may_have_worked()
            }
            _ if item.first_request().is_some() => false,
            Hold::StopLate => {
                wishes.is_some_and(|wishes| wishes.preferences.stop_late)
                    && (self.terms.max_hold.allows_stopping_late()
                        || pod.is_some_and(waits_for_completion))
            }
            Hold::Ack => self.pending.ack && self.waits_for_ack(key),
            Hold::Deregistration => self.pending.deregistration && self.waits_for_ack(key),
            Hold::Unmount => self.pending.unmounts && item.is_daemon_set,
            Hold::FirstAnswer => {
                let may_be_paced = self.terms.pace_until().is_some() && !item.is_daemon_set;
                pod.is_some_and(|pod| pod.ready)
                    && (wishes.is_some_and(|wishes| wishes.offer.replace || wishes.offer.withdraw)
                        || (may_be_paced && pod.is_some_and(|pod| pod.owner.is_some())))
            }
        }
    }

    /// The latest time of a hold, if the item can have such a hold at all.
    pub fn ends(&self, hold: Hold, item: &Item) -> Option<Moment> {
        let window = self.terms.window;
        let max_hold = window.start + self.terms.max_hold.longest();
        Some(match hold {
            Hold::Advisory if self.terms.is_advisory() => self.terms.earliest.deadline.mono,
            Hold::Advisory => return None,
            Hold::StopLate => item.grace.last_moment(window).min(max_hold),
            Hold::Replacement => item
                .wishes
                .as_ref()?
                .stop_time
                .hold_ends(window)
                .min(max_hold),
            Hold::Ack => {
                let longest = self.settings.ack.hold_for.min(window.length() / 3);
                (window.start + longest).min(window.latest_start())
            }
            Hold::Deregistration => {
                let latest = item.wishes.as_ref()?.stop_time.hold_ends(window);
                latest.min(window.start + self.settings.load_balancer.hold_for)
            }
            Hold::Unmount => {
                let wanted = item.grace.last_moment(window).max(window.halfway());
                wanted.min(window.latest_start())
            }
            Hold::FirstAnswer => {
                let awaited_until = self.advice.awaited_until(self.terms, self.settings)?;
                awaited_until.min(self.ends(Hold::Replacement, item)?)
            }
        })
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
    use super::super::window::Window;
    use super::*;
    use crate::warning::ActiveWarning;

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
        let mut terms = Terms::empty(&ActiveWarning::preempt(), Moment(0));
        terms.window = Window::of(window);
        let advice = Advice::default();
        let holds = Holds::new(&settings, &seen, &terms, &advice, false, pending);
        let mut alarm = Alarm::new(Moment(0));
        holds.on(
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
