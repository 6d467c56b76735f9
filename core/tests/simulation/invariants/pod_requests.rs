//! Evictions and deletes come at the right time, with the right grace period, and in bounded numbers.

use std::time::Duration;

use lastcall_core::config::Budgets;
use lastcall_core::pod::{Pod, PodTermination, Role, Verb};
use lastcall_core::protocol::Reason;

use crate::vm::Threat;
use crate::world::{World, ms};

/// The limits that docs/drain.md gives for the requests in flight.
const MAX_EVICTIONS: usize = 96;
const MAX_REQUESTS: usize = 128;
/// With this many requests in flight, the limit is what holds back a crowded node's other pods.
const MANY_REQUESTS: usize = 80;
/// These are the times that docs/drain.md sets aside for an unmount, for a request to take effect,
/// for a second copy of a request, and for the last phase.
const UNMOUNT: u64 = 5000;
const REQUEST: u64 = 3000;
const RESEND: u64 = 3000;
const LAST_PHASE: u64 = 8000;

fn own_grace(pod: &Pod) -> Duration {
    pod.grace.max(Duration::from_secs(1))
}

/// How long a pod takes at most, from its request to its unmount.
fn time_needed(pod: &Pod) -> u64 {
    let unmount = if pod.claims.is_empty() { 0 } else { UNMOUNT };
    REQUEST + ms(own_grace(pod)) + unmount
}

impl World {
    pub(super) fn check_eviction(&mut self, vm: usize, request: &PodTermination) {
        let pod = self.vms[vm].pod(&request.uid).pod.clone();
        self.check_grace(vm, &pod, request.grace);
        if self.running_agent(vm).sent.evicted.contains(&pod.uid) {
            self.check_resend(vm, &pod);
        } else {
            self.check_loop(vm, &pod);
            self.check_daemon_set(vm, &pod);
        }
    }

    pub(super) fn check_delete(&mut self, vm: usize, request: &PodTermination) {
        let pod = self.vms[vm].pod(&request.uid).pod.clone();
        self.check_grace(vm, &pod, request.grace);
        let was_evicted = self.running_agent(vm).sent.evicted.contains(&pod.uid);
        assert!(was_evicted, "[override early] {} had no eviction", pod.name);
        let allows_it = |threat: &Threat| {
            let policy = self.settings.events.policy(threat.reason);
            let selector = policy.selector.as_ref();
            policy.disruption_budgets == Budgets::OverrideAtDeadline
                && selector.is_none_or(|selector| selector.matches(&pod.labels))
        };
        let is_due = self.ends_within(vm, time_needed(&pod), allows_it);
        assert!(is_due, "[override early] {} on vm {vm}", pod.name);
    }

    fn check_grace(&mut self, vm: usize, pod: &Pod, grace: Duration) {
        let own = own_grace(pod);
        let is_valid = !grace.is_zero() && grace <= own;
        assert!(is_valid, "[grace] {} gets {grace:?} of {own:?}", pod.name);
        let ends_the_vm = |threat: &Threat| threat.reason != Reason::Freeze;
        if self.ends_within(vm, time_needed(pod), ends_the_vm) {
            return;
        }
        let is_whole = grace == own || self.running_agent(vm).is_rehearsing();
        assert!(is_whole, "[grace cut] {} gets {grace:?}", pod.name);
        if own > Duration::from_secs(5) && self.ends_within(vm, ms(own) / 2, |_| true) {
            self.count("whole grace despite a Freeze");
        }
    }

    /// If both copies of an eviction arrive, they spend two of a budget's allowances.
    fn check_resend(&mut self, vm: usize, pod: &Pod) {
        let agent = self.running_agent(vm);
        let mut in_flight = agent.in_flight.iter();
        let is_copy = in_flight.any(|other| other.uid == pod.uid && other.verb == Verb::Evict);
        if is_copy && !agent.sent.superseded.contains(&pod.uid) {
            let has_time = self.has_time(vm, RESEND + time_needed(pod));
            assert!(!has_time, "[resend early] {} on vm {vm}", pod.name);
            self.count("eviction resent");
            let agent = self.vms[vm].agent.as_mut().unwrap();
            agent.sent.superseded.insert(pod.uid.clone());
        }
    }

    fn check_loop(&mut self, vm: usize, pod: &Pod) {
        let agent = self.running_agent(vm);
        let replica = self.vms[vm].pod(&pod.uid).replica;
        let Some(&earlier) = agent.sent.per_replica.get(&replica) else {
            return;
        };
        let name = &pod.name;
        let deserves_another = earlier <= 1 + agent.sent.cordons_lifted && !pod.ignores_cordon;
        assert!(deserves_another, "[eviction loop] {name} came back again");
        let is_cordoned = agent.sent.has_seen_cordon || agent.sees_cordon();
        assert!(is_cordoned, "[eviction loop] {name} goes before the cordon");
        self.count("replacement evicted");
    }

    /// Any DaemonSet pod may be the storage plugin that the other pods' unmounts need.
    fn check_daemon_set(&mut self, vm: usize, pod: &Pod) {
        if pod.role != Role::DaemonSet || !self.has_time(vm, time_needed(pod).max(LAST_PHASE)) {
            return;
        }
        let this = &self.vms[vm];
        let only = self.selector_in_force(vm);
        let needs_plugin = |pod: &Pod| !pod.claims.is_empty() && !this.evictions.is_newcomer(pod);
        let is_awaited = self.pods_to_stop(vm, only).any(|p| needs_plugin(&p.pod))
            || self.volume_left(vm, only).is_some();
        assert!(!is_awaited, "[DaemonSet early] {} on vm {vm}", pod.name);
        if !this.evictions.drain_of_volume.is_empty() {
            self.count("DaemonSet pod stopped after an unmount");
        }
    }

    pub(super) fn check_requests_in_flight(&mut self, vm: usize) {
        let in_flight = &self.running_agent(vm).in_flight;
        // A delete also sets the pod's `DisruptionTarget` condition, in a second request.
        let deletes = in_flight.iter().filter(|r| r.verb == Verb::Delete).count();
        let (evictions, requests) = (in_flight.len() - deletes, in_flight.len() + deletes);
        assert!(
            evictions <= MAX_EVICTIONS && requests <= MAX_REQUESTS,
            "[request flood] vm {vm} has {evictions} evictions and {deletes} deletes open"
        );
        if in_flight.len() >= MANY_REQUESTS {
            self.count("many requests in flight");
        }
    }
}
