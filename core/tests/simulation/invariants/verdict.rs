//! A drain says no more than is true: `clean` only when nothing is left, and `override` only after a
//! refusal. The invariants of the lock and the approval share the test of what is left.

use lastcall_core::config::{DaemonSets, LoadBalancerMode};
use lastcall_core::pod::{Pod, PodState, Role};
use lastcall_core::protocol::{ItemRecord, Outcome, Reason, StoppedBy};
use lastcall_core::report::Report;
use lastcall_core::selector::Selector;
use lastcall_core::task::{TaskKind, tasks};

use crate::agent::Agent;
use crate::pods::{PlacedPod, uid_of};
use crate::volumes::Volume;
use crate::world::World;

impl World {
    pub(super) fn check_verdict(&mut self, vm: usize, report: &Report) {
        if report.outcome() != Some(Outcome::Clean) {
            return;
        }
        if let Some(left) = self.work_left(vm, self.selector_in_force(vm)) {
            panic!("[false verdict] vm {vm} is clean, but {left}");
        }
        if report.rows.iter().any(|row| row.has_volume) {
            self.count("clean with a volume");
        }
        let this = &self.vms[vm];
        let mut pods = this.pods.values();
        if pods.any(|placed| this.evictions.came_back(&placed.pod)) {
            self.count("clean with a pod that came back");
        }
    }

    pub(super) fn check_stopped_by(&mut self, vm: usize, item: &ItemRecord) {
        match item.by {
            Some(StoppedBy::Override) => {
                let uid = uid_of(&item.name);
                let was_refused = self.vms[vm].evictions.refused.contains(uid);
                assert!(was_refused, "[false override] nothing refused {uid}");
                self.count("budget overridden");
            }
            Some(StoppedBy::Fallback) => self.count("deleted with no refusal"),
            _ => {}
        }
    }

    /// The selector that limits the agent's drain. Of all the events, only a Freeze has one here.
    pub(super) fn selector_in_force(&self, vm: usize) -> Option<&Selector> {
        let is_freeze = self.running_agent(vm).machine.reason() == Some(Reason::Freeze);
        let selector = self.settings.events.freeze.selector.as_ref();
        selector.filter(|_| is_freeze)
    }

    /// Something that the drain has yet to stop. With a selector, only the pods that it chooses count.
    pub(super) fn work_left(&self, vm: usize, only: Option<&Selector>) -> Option<String> {
        let history = &self.vms[vm].evictions;
        let mut pods = self.pods_to_stop(vm, only);
        if let Some(placed) = pods.find(|placed| !history.came_back(&placed.pod)) {
            return Some(format!("{} is {:?}", placed.pod.name, placed.pod.state));
        }
        if let Some(volume) = self.volume_left(vm, only) {
            return Some(format!("{volume:?} is mounted"));
        }
        self.task_left(vm).filter(|_| only.is_none())
    }

    /// The pods that really have processes, that the agent can know of, and that the settings stop.
    pub(super) fn pods_to_stop<'a>(
        &'a self,
        vm: usize,
        only: Option<&'a Selector>,
    ) -> impl Iterator<Item = &'a PlacedPod> {
        let agent = self.running_agent(vm);
        self.vms[vm].pods.values().filter(move |placed| {
            let pod = &placed.pod;
            placed.has_processes
                && !self.may_look_stuck(vm, pod)
                && (agent.told.pods.contains(&pod.uid) || placed.created < agent.started)
                && (pod.role == Role::Workload || self.settings.daemon_sets == DaemonSets::Stop)
                && only.is_none_or(|selector| selector.matches(&pod.labels))
        })
    }

    /// Until the cloud has given its time, the agent has only the VM's clock to tell how long ago
    /// someone else deleted a pod.
    fn may_look_stuck(&self, vm: usize, pod: &Pod) -> bool {
        let agent = self.running_agent(vm);
        self.vms[vm].has_had_wrong_clock
            && agent.told.had_pods_before_time
            && pod.state != PodState::Running
            && !agent.sent.evicted.contains(&pod.uid)
    }

    /// A volume that is still mounted, of a pod that this drain has stopped. Nothing tells the agent of
    /// it while there is no Node, or if an earlier agent stopped the pod and died before it recorded that.
    pub(super) fn volume_left(&self, vm: usize, only: Option<&Selector>) -> Option<&Volume> {
        let this = &self.vms[vm];
        let Agent {
            machine,
            sent,
            told,
            ..
        } = self.running_agent(vm);
        let inherited = told.inherited_pods.as_ref()?;
        machine.node()?;
        this.volumes.iter().find(|volume| {
            let drain = this.evictions.drain_of_volume.get(&volume.handle);
            volume.unused_since.is_some()
                && (sent.evicted.contains(&volume.handle) || inherited.contains(&volume.handle))
                && drain.is_some_and(|id| machine.notice().is_some_and(|n| n.id == *id))
                && only.is_none_or(|only| only.matches(&this.pod(&volume.handle).pod.labels))
        })
    }

    fn task_left(&self, vm: usize) -> Option<String> {
        let state = &self.vms[vm].tasks;
        tasks(&self.settings).into_iter().find_map(|task| {
            let has_had_effect = match task.kind {
                TaskKind::Unit => !state.active_units.contains(&task.name),
                TaskKind::Command(_) => {
                    !task.can_be_undone() || state.position(&task.name).is_some()
                }
            };
            let is_running = state.running.iter().any(|run| run.task == task);
            (is_running || !has_had_effect).then(|| format!("{} is not done", task.name))
        })
    }

    pub(super) fn needs_ack(&self, vm: usize) -> bool {
        let has_balancer = self.settings.load_balancer.mode == LoadBalancerMode::AdminState;
        self.settings.ack.required && (has_balancer || !self.vms[vm].is_plain())
    }

    /// Why the drain has to wait for its ack, if it has to. No ack can come for a deleted Node.
    pub(super) fn missing_ack(&self, vm: usize) -> Option<String> {
        let this = &self.vms[vm];
        let machine = &self.running_agent(vm).machine;
        let Some(notice) = machine.notice() else {
            return Some("there is no drain".into());
        };
        let node_is_gone = this.last_deleted.is_some() && machine.node().is_none();
        let waits = self.needs_ack(vm) && !this.acked.contains(&notice.id) && !node_is_gone;
        waits.then(|| format!("{} has no ack", notice.id))
    }
}
