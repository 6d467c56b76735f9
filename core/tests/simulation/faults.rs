//! Everything that happens to the cluster during the storm.

use std::time::Duration;

use lastcall_core::agent::Input;
use lastcall_core::balancer::ArmErrorKind;
use lastcall_core::controller::{Input as ToController, Preemption};
use lastcall_core::protocol::{self, DRAINING, Marks, Notice, Reason, Source, Taint};

use crate::api::{Foreign, node_name};
use crate::world::{CALM, World, trace, wall};

const RIVAL: &str = "ToBeDeletedByClusterAutoscaler";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// A name, a weight, and what it does to a VM or to the replica on it.
type Fault = (&'static str, u32, fn(&mut World, usize));

const FAULTS: &[Fault] = &[
    ("an event", 10, World::any_event),
    ("a shutdown", 4, World::begin_shutdown),
    ("a cancelled shutdown", 3, World::cancel_shutdown),
    ("a restart of the bus", 1, World::signal_shutdown),
    ("a power cut", 1, World::power_off),
    ("SIGKILL of an agent", 5, World::kill_agent),
    ("SIGTERM of an agent", 1, |world, vm| {
        if let Some(epoch) = world.vms[vm].agent.as_ref().map(|agent| agent.epoch) {
            world.tell_agent(vm, epoch, Input::Stop { at_once: false });
        }
    }),
    ("SIGKILL of a replica", 3, |w, vm| w.kill_replica(vm % 2)),
    ("an agent cut off", 2, |w, vm| {
        w.vms[vm].api.cut_until = w.soon()
    }),
    ("a replica cut off", 2, |w, vm| {
        w.replicas[vm % 2].api.cut_until = w.soon()
    }),
    ("silence of IMDS", 2, |w, vm| {
        w.vms[vm].imds.cut_until = w.soon()
    }),
    ("expired watches", 2, |world, vm| {
        world.list_for_agent(vm);
        world.list_for_replica(vm % 2);
    }),
    ("a clock step", 1, |world, vm| {
        world.vms[vm].clock_ahead = world.pick(&[0, 700, 20_000, 3_600_000]);
    }),
    ("an outage of ARM", 2, |world, vm| {
        let kinds = [
            ArmErrorKind::Refused,
            ArmErrorKind::Unavailable,
            ArmErrorKind::Throttled(Duration::ZERO),
        ];
        let index = vm % world.balancers.len();
        world.balancers[index].fault = Some((world.pick(&kinds), world.soon()));
    }),
    ("an overwritten pool", 1, |world, _| world.overwrite_pool()),
    ("a deleted Node", 1, World::delete_node),
    ("a status update", 2, |w, vm| {
        drop(w.change_node(vm, |_| {}))
    }),
    ("a new pod", 3, World::schedule_pod),
    ("a cordon", 2, World::cordon),
    ("a label", 2, World::label),
    ("a rival drainer", 2, World::taint),
    ("an uncordon", 2, World::take_back),
    ("a restore by hand", 1, |world, vm| {
        if let Some(edit) = world.vms[vm].node.as_ref().and_then(protocol::restore) {
            world.vms[vm].restored_by_hand = true;
            let _ = world.edit_node(vm, &edit);
        }
    }),
    ("a rehearsal", 2, World::rehearse),
];

impl World {
    pub fn any_fault(&mut self) {
        let mut draw = self
            .rng
            .u32(..FAULTS.iter().map(|fault| fault.1).sum::<u32>());
        // Faults that meet on one VM are the interesting ones.
        let vm = self.rng.usize(..self.vms.len() + 2).saturating_sub(2);
        for (name, weight, fault) in FAULTS {
            if draw < *weight {
                trace!(self, "FAULT on {vm}: {name}");
                return fault(self, vm);
            }
            draw -= weight;
        }
    }

    pub fn end_faults(&mut self) {
        for vm in 0..self.vms.len() {
            let events = self.vms[vm]
                .warnings
                .iter()
                .filter_map(|w| w.event.as_ref());
            let ids: Vec<_> = events.map(|event| event.id.clone()).collect();
            ids.iter().for_each(|id| self.end_event(id));
            self.cancel_shutdown(vm);
            if self.vms[vm].foreign != Foreign::default() {
                self.take_back(vm);
            }
        }
    }

    fn soon(&mut self) -> u64 {
        (self.now + self.rng.u64(..20_000)).min(CALM)
    }

    fn any_event(&mut self, vm: usize) {
        let kinds = [
            "Preempt",
            "Preempt",
            "Terminate",
            "Terminate",
            "Reboot",
            "Reboot",
            "Freeze",
            "Rebalance",
        ];
        let (kind, notice) = (
            self.pick(&kinds),
            self.pick(&[0, 6000, 15_000, 30_000, 30_000, 300_000]),
        );
        let named = [vm, (vm + 1) % self.vms.len()];
        let count = self.pick(&[1, 1, 1, 2]);
        let id = self.announce(&named[..count], kind, notice);
        if self.rng.u8(..3) == 0 {
            self.within(15_000, move |world| world.end_event(&id));
        }
        // AKS's own detector sees it too.
        if kind == "Preempt" && notice <= 30_000 && self.rng.u8(..3) == 0 {
            self.watch_replicas(ToController::Preemption(Preemption {
                node: node_name(vm),
                uid: None,
                seen: wall(self.now),
                deadline: wall(self.now + notice),
            }));
        }
    }

    /// A mark that the notice lists as added cannot be told from lastcall's own, so others count
    /// theirs only where it does not.
    fn added(&self, vm: usize) -> Option<protocol::Added> {
        let notice = self.vms[vm].node.as_ref()?.notice.get();
        Some(
            notice
                .map(|notice| notice.added.clone())
                .unwrap_or_default(),
        )
    }

    fn cordon(&mut self, vm: usize) {
        if self.added(vm).is_some_and(|added| !added.cordon) {
            self.vms[vm].foreign.cordon = true;
            self.change_node(vm, |node| node.unschedulable = true);
        }
    }

    fn label(&mut self, vm: usize) {
        let key = self.pick(&[DRAINING, "extra"]);
        if self.vms[vm].node.is_some() {
            self.vms[vm].foreign.labels.push(key);
            self.change_node(vm, |node| {
                drop(node.labels.insert(key.into(), "theirs".into()))
            });
        }
    }

    fn taint(&mut self, vm: usize) {
        let key = self.pick(&[RIVAL, RIVAL, OUT_OF_SERVICE, DRAINING]);
        let free = (self.vms[vm].node.as_ref()).is_some_and(|node| !node.has_taint(key));
        if !free || (key == DRAINING && self.added(vm).is_some_and(|added| added.taint)) {
            return;
        }
        self.vms[vm].foreign.taints.push(key);
        self.vms[vm].foreign.cordon |= key != DRAINING;
        self.change_node(vm, |node| {
            node.unschedulable |= key != DRAINING;
            node.taints.push(Taint {
                key: key.into(),
                value: "theirs".into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            });
        });
    }

    /// The others remove their marks, and uncordon whether or not the cordon is theirs.
    fn take_back(&mut self, vm: usize) {
        let cordoned = std::mem::take(&mut self.vms[vm].foreign).cordon;
        let careless = self.now < CALM;
        self.change_node(vm, |node| {
            node.unschedulable &= !(cordoned || careless);
            node.own_marks.cordon &= node.unschedulable;
            node.labels.retain(|_, value| value != "theirs");
            node.taints.retain(|taint| taint.value != "theirs");
        });
    }

    /// As `lastcall rehearse`, on a laptop that is then shut.
    fn rehearse(&mut self, vm: usize) {
        let Some(node) = self.vms[vm].node.as_ref().filter(|n| n.notice.is_absent()) else {
            return;
        };
        let (id, deadline) = (protocol::new_id(&mut self.rng), wall(self.now + 15_000));
        let mut notice = Notice::new(id, Source::Rehearsal, Reason::SpotEviction, deadline);
        notice.expires = Some(wall(self.now + 25_000));
        if let Some(edit) = protocol::mark(node, notice, &Marks::default()) {
            let _ = self.edit_node(vm, &edit);
        }
    }
}
