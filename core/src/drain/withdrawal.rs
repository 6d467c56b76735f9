//! When a pod is out of its Services' endpoints before its SIGTERM, so that proxies which lag have
//! stopped sending to it by then.
//!
//! This rule only says which pods should be out. `agent::readiness` makes them so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Drain;
use super::holds::{Hold, Pending};
use super::item::{Item, ItemKey};
use super::observed::Observed;
use super::requests::EvictionState;
use crate::action::{Observation, Step};
use crate::pod::Pod;
use crate::pod_preferences::Preferences;
use crate::protocol::Reason;
use crate::time::Moment;

/// The kubelet puts its own `Ready` back this often, so no longer withdrawal is free of gaps.
const KUBELET_RESTORES_EVERY: Duration = Duration::from_secs(10);
/// The controller's word may lag this far behind the ack, or behind a pod's readiness.
const ADVICE_LAG: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct Withdrawals {
    /// The pods that are out ahead of their eviction, by UID.
    to_stop: BTreeMap<String, Withdrawal>,
    /// The pods that the drain leaves running, and that are out because the VM is about to go.
    staying: BTreeSet<String>,
    /// The pods whose withdrawal or eviction was refused. They get no second try.
    abandoned: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug)]
struct Withdrawal {
    since: Moment,
    has_been_out: bool,
    has_started_over: bool,
    /// When the controller took its grant back.
    revoked_at: Option<Moment>,
}

impl Withdrawal {
    fn new(since: Moment) -> Self {
        Self {
            since,
            has_been_out: false,
            has_started_over: false,
            revoked_at: None,
        }
    }

    /// Proxies may have picked up a pod that the kubelet has made Ready again, so its time starts over.
    /// Once is enough, since the kubelet's next turn is then further off than `time`.
    fn follow(&mut self, now: Moment, pod: &Pod, time: Duration) {
        if pod.ready && self.has_been_out && !self.has_started_over && time < KUBELET_RESTORES_EVERY
        {
            self.since = now;
            self.has_started_over = true;
        }
        self.has_been_out |= !pod.ready;
    }

    /// The kubelet's writes can cost a pod its grant for a moment, which is no reason to give it back.
    fn is_revoked(&mut self, step: &mut Step, is_granted: bool) -> bool {
        let since = self.revoked_at.unwrap_or(step.now.mono);
        self.revoked_at = (!is_granted).then_some(since);
        !is_granted && step.reached(since + ADVICE_LAG)
    }

    /// A pod that cannot be evicted would otherwise be idle until its last moment.
    fn ended_in_refusal(&self, item: &Item) -> bool {
        let last_failure = item.requests.evict.last_failure;
        item.requests.state == EvictionState::Refused
            && last_failure.is_some_and(|at| at > self.since)
    }
}

impl Withdrawals {
    pub fn includes(&self, uid: &str) -> bool {
        (self.to_stop.contains_key(uid) || self.staying.contains(uid))
            && !self.abandoned.contains(uid)
    }

    pub fn abandon(&mut self, uid: &str) {
        self.abandoned.insert(uid.into());
    }
}

impl Drain {
    /// Follows the withdrawal of one running item, and returns whether its eviction has to wait for it.
    /// An item `is_due` when nothing else holds it.
    pub(super) fn awaits_withdrawal(
        &mut self,
        step: &mut Step,
        key: &ItemKey,
        is_due: bool,
        seen: &Observed,
        pending: Pending,
    ) -> bool {
        let Some((pod, item)) = seen.pod_of(key).zip(self.items.get(key)) else {
            return false;
        };
        let time = (item.wishes.as_ref()).map_or(Duration::ZERO, |w| w.preferences.withdraw);
        if time.is_zero() || self.withdrawals.abandoned.contains(&pod.uid) {
            return false;
        }
        let now = step.now.mono;
        let holds = self.holds(seen, pending);
        let for_freeze = self.terms.due_for_freeze(pod, item.grace);
        let limits = holds.ends(Hold::Replacement, item).into_iter();
        let latest = limits.chain(for_freeze).min().unwrap_or(now);
        let advice = self.advice.about(&pod.uid);
        let waits_for_ack = holds.waits_for_ack(key);
        let gets_traffic = (pending.ack || pending.deregistration) && waits_for_ack;
        let is_needed = !is_due && (advice.hold.is_some() || gets_traffic);
        let is_being_evicted = item.requests.evict.may_have_worked();

        let Some(withdrawal) = self.withdrawals.to_stop.get_mut(&pod.uid) else {
            if is_needed || is_being_evicted || !(pod.ready || pod.readiness.is_withdrawn()) {
                return false;
            }
            if !advice.withdraw {
                // The controller grants nothing to a `Local` Service's pod until it has seen its own ack.
                let acked = self.ack.received().filter(|_| waits_for_ack);
                return acked.is_some_and(|(_, at)| !step.reached(latest.min(*at + ADVICE_LAG)));
            }
            // A pod whose phase starts too late for a wait is withdrawn ahead of its phase.
            let begins = if is_due {
                now < latest
            } else {
                step.reached(latest - time)
            };
            if begins {
                let withdrawal = Withdrawal::new(now);
                self.withdrawals.to_stop.insert(pod.uid.clone(), withdrawal);
                let pod_name = pod.full_name();
                step.emit(Observation::Withdrawing { pod_name });
            }
            return begins && !step.reached(latest.min(now + time));
        };
        if withdrawal.ended_in_refusal(item) {
            self.withdrawals.abandon(&pod.uid);
            return false;
        }
        if is_being_evicted {
            return false;
        }
        if is_needed || withdrawal.is_revoked(step, advice.withdraw) {
            self.withdrawals.to_stop.remove(&pod.uid);
            return false;
        }
        withdrawal.follow(now, pod, time);
        !step.reached(latest.min(withdrawal.since + time))
    }

    /// A Spot VM goes with no shutdown, and its pods would then stay in their endpoints for most of a minute.
    pub(super) fn withdraw_staying_pods(&mut self, step: &mut Step, seen: &Observed) {
        // A narrower warning can turn a pod that was to be stopped into one that stays.
        let is_listed = |uid: &String| self.items.get(&ItemKey::Pod(uid.clone())).is_some();
        self.withdrawals.to_stop.retain(|uid, _| is_listed(uid));
        let before = std::mem::take(&mut self.withdrawals.staying);
        if self.warning().reason != Reason::SpotEviction {
            return;
        }
        for (pod, _) in self.items.exempt(seen) {
            if !self.advice.about(&pod.uid).withdraw {
                continue;
            }
            let time = Preferences::of(pod, &self.settings).withdraw;
            if !time.is_zero() && step.reached(self.terms.window.stop_by - time) {
                self.withdrawals.staying.insert(pod.uid.clone());
                if !before.contains(&pod.uid) {
                    let pod_name = pod.full_name();
                    step.emit(Observation::Withdrawing { pod_name });
                }
            }
        }
    }
}
