//! The shutdown lock is held until the drain is over or its time is up, and no longer.

use lastcall_core::protocol::Reason;

use super::deadlines::{DATE, SLOW_REPLY};
use crate::vm::Threat;
use crate::world::{World, ms};

impl World {
    pub(super) fn check_release(&mut self, vm: usize) {
        let holds_lock = self.running_agent(vm).holds_lock;
        let Some(shutdown) = self.vms[vm].shutdown().filter(|_| holds_lock) else {
            return;
        };
        let left = self.work_left(vm, None);
        let Some(left) = left.or_else(|| self.missing_ack(vm)) else {
            return self.count("lock released when done");
        };
        let was_ahead = |threat: &Threat| threat.deadline + SLOW_REPLY >= shutdown.since;
        let ends_the_vm = |threat: &Threat| was_ahead(threat) && threat.reason != Reason::Freeze;
        if !self.ends_within(vm, 0, ends_the_vm) {
            let for_freeze = self.ends_within(vm, 0, was_ahead);
            assert!(!for_freeze, "[lock released for a Freeze] vm {vm}: {left}");
            panic!("[lock early] vm {vm}: {left}");
        }
        self.count("lock released at the end");
    }

    pub(super) fn check_held_lock(&mut self, vm: usize) {
        let this = &self.vms[vm];
        let agent = self.running_agent(vm);
        let Some(shutdown) = this.shutdown().filter(|_| agent.holds_lock) else {
            return;
        };
        assert!(agent.machine.is_draining(), "[lock late] vm {vm} is done");

        // An event counts if the agent has had it confirmed, well ahead of its deadline.
        let heard = agent.told.imds_as_of;
        let is_certain = |threat: &&Threat| {
            threat.reason == Reason::SpotEviction
                && threat.over.is_none()
                && threat.event.as_ref().is_some_and(|event| !event.started)
                && (agent.started..heard).contains(&threat.since)
                && threat.deadline > shutdown.since.max(heard) + DATE + SLOW_REPLY
                && !this.restored_by_hand
        };
        let end = self
            .believed_threats(vm)
            .filter(is_certain)
            .map(|threat| threat.deadline + SLOW_REPLY - ms(self.settings.margin))
            .fold(self.end_of(shutdown), u64::min);
        let wakes_by_then = agent.alarm.is_some_and(|alarm| alarm <= end);
        assert!(wakes_by_then, "[lock late] vm {vm} holds it past {end}");

        let freezes = |t: &Threat| t.reason == Reason::Freeze && t.deadline > shutdown.since;
        if self.ends_within(vm, 0, freezes) {
            self.count("lock held through a Freeze");
        }
    }
}
