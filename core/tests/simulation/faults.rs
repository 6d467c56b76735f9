//! Everything that happens to the cluster during the storm, and how often.

use std::time::Duration;

use lastcall_core::agent::Input;
use lastcall_core::balancer::ArmErrorKind;
use lastcall_core::controller::{Input as ToController, Preemption};
use lastcall_core::pod::Answer;
use lastcall_core::protocol::Reason;

use crate::events::THREE_DAYS;
use crate::nodes::node_name;
use crate::pod_requests::FalseAnswer;
use crate::world::{CALM, STORM, World, trace, wall};

struct Fault {
    name: &'static str,
    weight: u32,
    /// What the fault does to the VM with this index, or to the replica on it.
    strike: fn(&mut World, usize),
}

const fn fault(name: &'static str, weight: u32, strike: fn(&mut World, usize)) -> Fault {
    Fault {
        name,
        weight,
        strike,
    }
}

const FAULTS: &[Fault] = &[
    fault("an event", 13, World::any_event),
    fault("a shutdown", 4, World::begin_shutdown),
    fault("a cancelled shutdown", 3, World::cancel_shutdown),
    fault("a restart of the bus", 1, World::signal_shutdown),
    fault("a power cut", 1, World::power_off),
    fault("SIGKILL of an agent", 5, World::kill_agent),
    fault("SIGTERM of an agent", 1, |world, vm| {
        world.tell_running_agent(vm, Input::Stop { at_once: false });
    }),
    fault("SIGKILL of a replica", 3, |world, vm| {
        world.kill_replica(vm % 2);
    }),
    fault("an agent cut off", 2, |world, vm| {
        world.vms[vm].api.cut_until = world.end_of_fault();
    }),
    fault("a frozen API server", 2, |world, vm| {
        world.vms[vm].api.frozen_until = world.end_of_fault();
    }),
    fault("false answers to pod requests", 2, World::answer_falsely),
    fault("a replica cut off", 2, |world, vm| {
        world.replicas[vm % 2].api.cut_until = world.end_of_fault();
    }),
    fault("silence of IMDS", 2, |world, vm| {
        world.vms[vm].imds.cut_until = world.end_of_fault();
    }),
    fault("expired watches", 2, |world, vm| {
        world.list_for_agent(vm);
        world.list_for_replica(vm % 2);
    }),
    fault("a clock step", 1, |world, vm| {
        world.vms[vm].clock_ahead = world.pick(&[0, 700, 20_000, 3_600_000]);
        world.vms[vm].has_had_wrong_clock |= world.vms[vm].clock_ahead > 1000;
    }),
    fault("an outage of ARM", 2, World::break_arm),
    fault("an overwritten pool", 1, |world, _| world.overwrite_pool()),
    fault("a deleted Node", 1, World::delete_node),
    fault("a status update", 2, World::report_volumes),
    fault("a new pod", 3, World::schedule_pod),
    fault("failing undos", 2, |world, vm| {
        world.vms[vm].tasks.undos_fail_until = world.end_of_fault();
    }),
    fault("a cordon", 2, World::cordon),
    fault("a label", 2, World::label),
    fault("a rival drainer", 2, World::taint),
    fault("others withdraw their marks", 2, World::withdraw),
    fault("an uncordon", 1, World::uncordon),
    fault("a restore by hand", 2, World::restore_by_hand),
    fault("a notice removed by hand", 1, World::remove_notice),
    fault("a bad controller", 2, World::mislead),
    fault("a rehearsal", 2, World::rehearse),
];

const REASONS: [Reason; 9] = [
    Reason::SpotEviction,
    Reason::SpotEviction,
    Reason::Terminate,
    Reason::Terminate,
    Reason::Reboot,
    Reason::Reboot,
    Reason::Freeze,
    Reason::Freeze,
    Reason::Unknown,
];

impl World {
    pub fn any_fault(&mut self) {
        let total: u32 = FAULTS.iter().map(|fault| fault.weight).sum();
        let mut draw = self.rng.u32(..total);
        let vm = self.any_target();
        for fault in FAULTS {
            if draw < fault.weight {
                trace!(self, "FAULT on {vm}: {}", fault.name);
                return (fault.strike)(self, vm);
            }
            draw -= fault.weight;
        }
    }

    /// Faults that meet on one VM are the interesting ones, so the first VM and a plain VM get most.
    fn any_target(&mut self) -> usize {
        match self.vms.iter().position(|vm| vm.is_plain()) {
            Some(plain) if self.rng.u8(..3) == 0 => plain,
            _ => self.rng.usize(..self.vms.len() + 2).saturating_sub(2),
        }
    }

    /// Ends whatever could keep a node out of service. Events that are days away stay listed.
    pub fn end_faults(&mut self) {
        let events: Vec<_> = self.events.values().cloned().collect();
        for event in events {
            let is_due = self.drain_start(&event).is_some_and(|at| at < CALM);
            if is_due || event.deadline < THREE_DAYS || self.takes_turns() {
                self.end_event(&event.id);
            }
        }
        for vm in 0..self.vms.len() {
            self.cancel_shutdown(vm);
            self.withdraw(vm);
        }
    }

    /// A crowded node is too costly to simulate often, so it always meets the fault that it is for.
    pub fn preempt_with_frozen_api(&mut self, vm: usize) {
        self.vms[vm].api.frozen_until = self.now + 28_000;
        self.announce(&[vm], Reason::SpotEviction, 30_000);
    }

    fn end_of_fault(&mut self) -> u64 {
        (self.now + self.rng.u64(..20_000)).min(CALM)
    }

    fn break_arm(&mut self, vm: usize) {
        let kinds = [
            ArmErrorKind::Refused,
            ArmErrorKind::Unavailable,
            ArmErrorKind::Throttled(Duration::ZERO),
        ];
        let index = vm % self.balancers.len();
        self.balancers[index].fault = Some((self.pick(&kinds), self.end_of_fault()));
    }

    fn answer_falsely(&mut self, vm: usize) {
        let answer = match self.rng.u8(..3) {
            0 => Answer::NotFound,
            1 => Answer::Accepted,
            _ => Answer::Failed("500".into()),
        };
        let until = self.end_of_fault();
        self.vms[vm].false_answer = Some(FalseAnswer { answer, until });
    }

    fn any_notice(&mut self) -> u64 {
        self.pick(&[6000, 15_000, 30_000, 30_000, 300_000])
    }

    fn any_event(&mut self, vm: usize) {
        let reason = self.pick(&REASONS);
        let has_notice = self.rng.u8(..6) > 0;
        let notice = if has_notice { self.any_notice() } else { 0 };
        let named = [vm, (vm + 1) % self.vms.len()];
        let count = self.pick(&[1, 1, 1, 2]);
        let id = self.announce(&named[..count], reason, notice);
        match self.rng.u8(..3) {
            0 => self.within(15_000, move |world| world.end_event(&id)),
            1 => self.amend_later(id),
            _ => {}
        }
        // AKS's own detector sees a Spot eviction too.
        let is_preemption = reason == Reason::SpotEviction && notice <= 30_000;
        if is_preemption && !self.vms[vm].is_plain() && self.rng.u8(..3) == 0 {
            self.watch_replicas(ToController::Preemption(Preemption {
                node: node_name(vm),
                uid: None,
                seen: wall(self.now),
                deadline: wall(self.now + notice),
            }));
        }
    }

    /// Changes the event soon, and perhaps again after that.
    fn amend_later(&mut self, id: String) {
        self.within(12_000, move |world| {
            if world.now < STORM {
                world.any_amendment(&id);
                if world.rng.bool() {
                    world.amend_later(id);
                }
            }
        });
    }

    fn any_amendment(&mut self, id: &str) {
        match self.rng.u8(..4) {
            0 => {
                let deadline = self.deadline_in(THREE_DAYS);
                self.amend_event(id, |event| event.deadline = deadline);
            }
            1 => {
                let notice = self.any_notice();
                let deadline = self.deadline_in(notice);
                self.amend_event(id, |event| event.deadline = deadline);
            }
            2 => {
                let reason = self.pick(&REASONS);
                self.amend_event(id, |event| event.reason = reason);
            }
            _ => {
                let vm = self.rng.usize(..self.vms.len());
                self.amend_event(id, |event| event.vms = vec![vm]);
            }
        }
    }
}
