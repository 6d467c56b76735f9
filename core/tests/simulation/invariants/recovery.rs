//! Once the faults have stopped, everything is put back, and the next drain goes well.

use lastcall_core::config::LoadBalancerMode;
use lastcall_core::pod::{PodState, Role};
use lastcall_core::protocol::{AckResult, MANUAL_ID, Reason};

use crate::pods::uid_of;
use crate::world::World;

const NOTICE: u64 = 30_000;

impl World {
    /// What has not been put back yet, after the name of the invariant that requires it.
    pub fn out_of_service(&self) -> Option<String> {
        (0..self.vms.len()).find_map(|vm| self.not_put_back(vm))
    }

    fn not_put_back(&self, vm: usize) -> Option<String> {
        let this = &self.vms[vm];
        if let Some(effect) = this.tasks.effects.first() {
            return Some(format!("[never undone] vm {vm} has {effect:?}"));
        }
        let node = this.record().unwrap();
        let has_marks = !node.labels.is_empty() || !node.taints.is_empty() || node.unschedulable;
        if has_marks || !node.notice.is_absent() {
            return Some(format!("[marks left] vm {vm} has {node:?}"));
        }
        if !node.ack.is_absent() || self.backends(vm).any(|b| b.down || b.shown_down) {
            return Some(format!("[back in service] vm {vm} has an ack, or is Down"));
        }
        let agent = this.agent.as_ref();
        let is_idle = agent.is_some_and(|a| a.holds_lock && !a.machine.is_out_of_service());
        (!is_idle).then(|| format!("[back in service] vm {vm} has no idle agent with its lock"))
    }

    /// Whatever the processes have been through, the next Spot eviction of the first VM is marked and
    /// acked in time, and its pods are told to stop.
    pub fn check_next_drain(&mut self) {
        self.schedule_pod(0);
        self.run_until(self.now + 100);
        let pods = self.vms[0].pods.values().map(|placed| &placed.pod);
        let workloads = pods.filter(|pod| pod.role == Role::Workload);
        let uids: Vec<_> = workloads.map(|pod| pod.uid.clone()).collect();
        let end = self.now + NOTICE - 1000;
        self.evict_first_vm();
        loop {
            self.run_until(self.now + 1000);
            let this = &self.vms[0];
            let node = this.node.as_ref().unwrap();
            let is_told = |uid: &String| this.pod(uid).pod.state != PodState::Running;
            if node.unschedulable && self.has_true_ack(0) && uids.iter().all(is_told) {
                break;
            }
            assert!(self.now < end, "[next drain] {node:?}");
        }
        self.check_old_trouble_delays_nothing(0, end);
    }

    /// An event that was postponed comes due now, if there is one.
    fn evict_first_vm(&mut self) {
        let postponed = self.events.values().find(|event| event.vms == [0]);
        let Some(id) = postponed.map(|event| event.id.clone()) else {
            self.announce(&[0], Reason::SpotEviction, NOTICE);
            return;
        };
        self.count("postponed event came due");
        let deadline = self.deadline_in(NOTICE);
        self.amend_event(&id, |event| {
            event.reason = Reason::SpotEviction;
            event.deadline = deadline;
        });
    }

    /// A pod that is stuck in Terminating, or a stale volume, must not keep the drain going.
    fn check_old_trouble_delays_nothing(&mut self, vm: usize, end: u64) {
        let this = &self.vms[vm];
        let has_stuck_pod = this.pods.values().any(|placed| placed.is_stuck);
        if !has_stuck_pod && !this.volumes.iter().any(|volume| volume.is_stale()) {
            return;
        }
        let mut idle_for = 0;
        while self.running_agent(vm).machine.is_draining() && self.now < end {
            assert!(idle_for < 3000, "[old trouble] delays the drain of vm {vm}");
            idle_for = if self.is_busy(vm) { 0 } else { idle_for + 500 };
            self.run_until(self.now + 500);
        }
        self.count("drain beside old trouble");
    }

    /// Whether anything that a drain may wait for is still going on.
    fn is_busy(&self, vm: usize) -> bool {
        let this = &self.vms[vm];
        let notice = self.running_agent(vm).machine.notice().unwrap();
        let items = notice.progress.unwrap().items;
        let is_stuck = |name: &str| this.pod(uid_of(name)).is_stuck;
        let mut unfinished = items.iter().filter(|item| item.ending.is_none());
        let mut volumes = this.volumes.iter();
        unfinished.any(|item| !item.kind.is_pod() || !is_stuck(&item.name))
            || volumes.any(|volume| volume.unused_since.is_some() && !volume.is_stale())
    }

    fn has_true_ack(&self, vm: usize) -> bool {
        let node = self.vms[vm].node.as_ref().unwrap();
        let id = node.notice.get().map_or(MANUAL_ID, |notice| &notice.id);
        let has_no_balancer = self.settings.load_balancer.mode == LoadBalancerMode::None;
        let ack = node.ack.get().filter(|ack| ack.id == id);
        ack.is_some_and(|ack| match ack.result {
            AckResult::Down => self.backends(vm).all(|backend| backend.down),
            AckResult::Skipped => has_no_balancer || !self.can_be_spared(vm),
            AckResult::Failed | AckResult::Unknown => false,
        })
    }
}
