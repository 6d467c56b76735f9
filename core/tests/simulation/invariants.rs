//! What must hold. Each is checked at every step that could break it, against what really happened
//! and what the process had been told.

use std::time::Duration;

use lastcall_core::action::Action;
use lastcall_core::balancer::Pool;
use lastcall_core::config::{Approve, Budgets, EventAction, LoadBalancerMode};
use lastcall_core::pod::{PodState, PodTermination, Role};
use lastcall_core::protocol::{Ack, AckResult, MANUAL_ID, Node, Reason, Source};
use lastcall_core::selector::Selector;

use crate::agent::Agent;
use crate::api::{Foreign, node_name};
use crate::vm::Warning;
use crate::world::{World, ms};

/// `Date` has whole seconds, so an agent may take an event's deadline for this much earlier.
const DATE: u64 = 1000;
/// And a reply that was slow to arrive makes it seem later.
const SLOW_REPLY: u64 = 3100;

impl World {
    fn running_agent(&self, vm: usize) -> &Agent {
        self.vms[vm].agent.as_ref().unwrap()
    }

    /// What calls for a drain, or did when the agent last had news.
    fn warnings(&self, vm: usize) -> impl Iterator<Item = &Warning> {
        let agent = self.running_agent(vm);
        self.vms[vm].warnings.iter().filter(|warning| {
            let as_of = warning
                .event
                .as_ref()
                .map_or(agent.logind_as_of, |_| agent.imds_as_of);
            let drains = self.settings.events.policy(warning.reason).action == EventAction::Drain;
            drains && warning.reason != Reason::Unknown && warning.over.is_none_or(|at| at >= as_of)
        })
    }

    /// The earliest that the agent can take for the end of this warning's time.
    fn end_of(&self, warning: &Warning) -> u64 {
        let doubt = warning.event.as_ref().map_or(0, |_| DATE);
        (warning.deadline).saturating_sub(ms(self.settings.margin) + doubt)
    }

    /// Why the drain is not over, if it is not.
    fn work_left(&self, vm: usize, only: Option<&Selector>, needs_success: bool) -> Option<String> {
        let (this, agent) = (&self.vms[vm], self.running_agent(vm));
        let known = |w: &&crate::api::Workload| {
            agent.pods.contains(&w.pod.uid) || w.created < agent.started
        };
        let mut pods = this.pods.values().filter(known).map(|w| &w.pod);
        let chosen = |labels| only.is_none_or(|selector| selector.matches(labels));
        if let Some(pod) = pods.find(|pod| pod.role == Role::Workload && chosen(&pod.labels)) {
            return Some(format!("{} is {:?}", pod.name, pod.state));
        }
        let Some(notice) = agent.machine.notice() else {
            return Some("there is no drain".into());
        };
        let acked = match needs_success {
            true => this.acked_well.contains(&notice.id),
            false => {
                this.acked.contains(&notice.id)
                    || (this.last_deleted.is_some() && agent.machine.node().is_none())
            }
        };
        (self.settings.ack.required && !acked).then(|| format!("{} has no ack", notice.id))
    }

    pub fn check_action(&mut self, vm: usize, action: &Action) {
        match action {
            Action::ReleaseLock => self.check_release(vm),
            Action::Delete(stop) => self.check_override(vm, stop),
            Action::Approve(id) => self.check_approval(vm, id),
            _ => {}
        }
        if let Action::Evict(stop) | Action::Delete(stop) = action {
            let pod = self.vms[vm].pods.get(&stop.uid).map(|w| &w.pod);
            let own = pod.map_or(stop.grace, |pod| pod.grace.max(Duration::from_secs(1)));
            assert!(
                !stop.grace.is_zero() && stop.grace <= own,
                "[grace] {stop:?}"
            );
        }
    }

    fn check_release(&mut self, vm: usize) {
        let shutdown = self.vms[vm]
            .shutdown()
            .filter(|_| self.running_agent(vm).holds_lock);
        let Some(shutdown) = shutdown else { return };
        let Some(left) = self.work_left(vm, None, false) else {
            return self.count("lock released when done");
        };
        let ahead = self
            .warnings(vm)
            .filter(|w| w.deadline + SLOW_REPLY >= shutdown.since);
        let end = ahead.map(|warning| self.end_of(warning)).min();
        assert!(end <= Some(self.now), "[lock early] vm {vm}: {left}");
        self.count("lock released at the end");
    }

    /// After each poll.
    pub fn check_held_lock(&self, vm: usize) {
        let agent = self.running_agent(vm);
        let Some(shutdown) = self.vms[vm].shutdown().filter(|_| agent.holds_lock) else {
            return;
        };
        assert!(agent.machine.is_draining(), "[lock late] vm {vm} is done");
        let margin = ms(self.settings.margin);
        // An event counts if the agent has had it confirmed, well ahead of its deadline.
        let certain = |w: &&Warning| {
            let known = w.since < agent.imds_as_of && w.since >= agent.started;
            let ahead = w.deadline > shutdown.since.max(agent.imds_as_of) + DATE + SLOW_REPLY;
            let scheduled = w.event.as_ref().is_some_and(|e| e.not_before.is_some());
            w.reason == Reason::SpotEviction && w.over.is_none() && known && ahead && scheduled
        };
        let events = self
            .warnings(vm)
            .filter(certain)
            .filter(|_| !self.vms[vm].restored_by_hand);
        let ends = events.map(|warning| warning.deadline + SLOW_REPLY - margin);
        let end = ends.fold(self.end_of(shutdown), u64::min);
        let awake_by_then = agent.alarm.is_some_and(|alarm| alarm <= end);
        assert!(awake_by_then, "[lock late] vm {vm} holds it past {end}");
    }

    fn check_override(&mut self, vm: usize, stop: &PodTermination) {
        let asked = self.running_agent(vm).evicted.contains(&stop.uid);
        assert!(asked, "[override early] {} was never evicted", stop.name);
        let Some(workload) = self.vms[vm].pods.get(&stop.uid) else {
            return;
        };
        let policy = |w: &Warning| self.settings.events.policy(w.reason).disruption_budgets;
        let mut overriding = self.warnings(vm).filter(|w| policy(w) != Budgets::Respect);
        let lead = ms(workload.pod.grace).max(1000) + 3000;
        let due = overriding.any(|warning| self.end_of(warning) <= self.now + lead);
        drop(overriding);
        assert!(due, "[override early] {} on vm {vm}", stop.name);
        self.count("budget overridden");
    }

    fn check_approval(&mut self, vm: usize, id: &str) {
        let mut events = self.vms[vm]
            .warnings
            .iter()
            .filter_map(|w| Some((w.reason, w.event.as_ref()?)));
        let found = events.find(|(_, event)| event.id == id);
        let found = found.filter(|(_, event)| event.resources == [self.vms[vm].name.clone()]);
        let (reason, event) =
            found.unwrap_or_else(|| panic!("[approval for another] {id} by {vm}"));
        let policy = self.settings.events.policy(reason);
        let allowed =
            policy.approve == Approve::Always || (policy.approve == Approve::User && event.by_user);
        assert!(allowed, "[approval early] the settings leave {id} alone");
        if let Some(left) = self.work_left(vm, policy.selector.as_ref(), true) {
            panic!("[approval early] {id}: {left}");
        }
        self.count("event approved");
    }

    pub fn check_write(&mut self, vm: usize, before: &Node, after: &Node) {
        let this = &self.vms[vm];
        let Foreign {
            cordon,
            labels,
            taints,
        } = &this.foreign;
        let labelled = |key: &&str| {
            after
                .labels
                .get(*key)
                .is_some_and(|value| value == "theirs")
        };
        let tainted = |key: &&str| {
            after
                .taints
                .iter()
                .any(|t| t.key == *key && t.value == "theirs")
        };
        let intact = (after.unschedulable || !cordon)
            && labels.iter().all(labelled)
            && taints.iter().all(tainted);
        assert!(intact, "[another's mark] {:?} on {after:?}", this.foreign);

        let Some(removed) = before.notice.get().filter(|_| after.notice.is_absent()) else {
            return;
        };
        if removed.source == Source::Imds && !this.restored_by_hand {
            let listed = this.warnings.iter().filter(|w| w.over.is_none());
            let mut listed = listed.filter_map(|w| w.event.as_ref());
            let early = listed.find(|event| removed.event_ids.contains(&event.id));
            assert!(
                early.is_none(),
                "[restore early] vm {vm} still has {early:?}"
            );
        }
        if this.foreign != Foreign::default() {
            self.count("restore beside another's mark");
        }
    }

    pub fn check_ack(&mut self, vm: usize, ack: &Ack) {
        self.count(match ack.result {
            AckResult::Down => "ack down",
            AckResult::Skipped => "ack skipped",
            AckResult::Failed | AckResult::Unknown => "ack failed",
        });
        if ack.result == AckResult::Down {
            // Another writer may have undone it since the controller read it back.
            let since = self.vms[vm].marked_since.get(&ack.id).copied();
            let down = self.backends(vm).all(|b| b.down || b.last_down >= since);
            let in_a_pool = self.backends(vm).next().is_some();
            assert!(down && in_a_pool, "[ack before the pools] vm {vm}: {ack:?}");
        }
    }

    /// As the write is sent. Of a node whose readiness has changed, either state may be believed.
    pub fn check_pool_write(
        &self,
        replica: usize,
        place: (usize, usize),
        read: &Pool,
        down: &[bool],
    ) {
        let readiness = &self.replicas[replica].process.as_ref().unwrap().readiness;
        let members = &self.balancers[place.0].pools[place.1].members;
        let may_be = |ready: bool, index: usize| {
            let seen = readiness.get(&node_name(members[index].vm));
            seen.map_or(!ready, |seen| seen.contains(&ready))
        };
        let all: Vec<_> = (0..members.len()).collect();
        let hosts = all
            .iter()
            .copied()
            .filter(|&i| self.service.contains(&members[i].vm));
        for group in [hosts.collect(), all.clone()] {
            let takes = group
                .iter()
                .any(|&i| down[i] && !read.entries[i].down && !may_be(false, i));
            let leaves = group.iter().any(|&i| !down[i] && may_be(true, i));
            assert!(leaves || !takes, "[last backend] of {group:?} in {place:?}");
        }
    }

    /// As a write takes effect.
    pub fn check_pools(&self) {
        for pool in self.balancers.iter().flat_map(|balancer| &balancer.pools) {
            let serves = pool.members.iter().any(|backend| !backend.down);
            assert!(
                serves || pool.members.is_empty(),
                "[last backend] all are Down"
            );
        }
    }

    pub fn check_leaders(&self) {
        let now = lastcall_core::time::Moment(self.now);
        let processes = self.replicas.iter().flat_map(|replica| &replica.process);
        let leaders = processes.filter(|process| process.machine.is_leading(now));
        assert!(leaders.count() < 2, "[one leader] both replicas lead");
    }

    /// What has not been put back yet.
    pub fn out_of_service(&self) -> Option<String> {
        (0..self.vms.len()).find_map(|vm| {
            let (node, agent) = (self.vms[vm].node.as_ref(), self.vms[vm].agent.as_ref());
            let clean = |node: &Node| {
                let unmarked =
                    node.labels.is_empty() && node.taints.is_empty() && !node.unschedulable;
                unmarked && node.notice.is_absent() && node.ack.is_absent()
            };
            if !node.is_some_and(clean) {
                Some(format!("{node:?}"))
            } else if self.backends(vm).any(|b| b.down || b.shown_down) {
                Some(format!("vm {vm} is Down"))
            } else {
                let ready = agent.is_some_and(|a| a.holds_lock && !a.machine.is_out_of_service());
                (!ready).then(|| format!("the agent of vm {vm} is not idle with its lock"))
            }
        })
    }

    /// Whatever the processes have been through, the next eviction goes well.
    pub fn check_next_drain(&mut self) {
        let deadline = self.now + 29_000;
        self.schedule_pod(0);
        self.announce(&[0], "Preempt", 30_000);
        loop {
            self.run_until(self.now + 1000);
            let (this, mode) = (&self.vms[0], self.settings.load_balancer.mode);
            let node = this.node.as_ref().unwrap();
            let id = node.notice.get().map_or(MANUAL_ID, |notice| &notice.id);
            let acked = node
                .ack
                .get()
                .filter(|ack| ack.id == id)
                .is_some_and(|ack| match ack.result {
                    AckResult::Down => self.backends(0).all(|backend| backend.down),
                    AckResult::Skipped => mode == LoadBalancerMode::None || !self.can_be_spared(0),
                    AckResult::Failed | AckResult::Unknown => false,
                });
            let mut pods = this.pods.values().filter(|w| w.pod.role == Role::Workload);
            if acked && node.unschedulable && pods.all(|w| w.pod.state != PodState::Running) {
                return;
            }
            assert!(self.now < deadline, "[next drain] {node:?}");
        }
    }

    /// Whether it is in a pool, and each of its pools, and its Service there, has another backend.
    fn can_be_spared(&self, vm: usize) -> bool {
        let pools = self.balancers.iter().flat_map(|balancer| &balancer.pools);
        let mut own = pools
            .filter(|pool| pool.members.iter().any(|b| b.vm == vm))
            .peekable();
        let stands_in =
            |other| other != vm && (self.service.contains(&other) || !self.service.contains(&vm));
        own.peek().is_some() && own.all(|pool| pool.members.iter().any(|b| stands_in(b.vm)))
    }
}
