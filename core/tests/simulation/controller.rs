//! Drives a controller replica's machine and election as `lastcall controller` does.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use lastcall_core::controller::election::{Election, Lease, Step, TERM};
use lastcall_core::controller::{Action, ControllerState, Input, Patch, Patched, Role};
use lastcall_core::time::{Moment, Now};

use crate::network::Link;
use crate::nodes::node_name;
use crate::world::{World, trace, wall};

/// How often a replica reads the Lease.
const ELECTION_PERIOD: u64 = 500;

/// Replica 0 runs on node 0, and replica 1 on node 1.
#[derive(Default)]
pub struct Replica {
    pub process: Option<Process>,
    pub api: Link,
}

pub struct Process {
    pub machine: ControllerState,
    pub epoch: u64,
    /// Each readiness that the replica has been told a Node had, by the Node's name.
    pub readiness: BTreeMap<String, BTreeSet<bool>>,
    election: Election,
    name: String,
    alarm: Option<u64>,
}

impl World {
    fn clock(&self) -> Now {
        Now {
            mono: Moment(self.now),
            wall: wall(self.now),
        }
    }

    fn process(&mut self, replica: usize, epoch: u64) -> Option<&mut Process> {
        self.replicas[replica]
            .process
            .as_mut()
            .filter(|process| process.epoch == epoch)
    }

    pub fn start_replica(&mut self, replica: usize) {
        let epoch = self.rng.u64(..);
        // A restarted container keeps its pod's name, and a new pod does not.
        let name = format!("replica-{replica}-{}", self.rng.u8(..2));
        trace!(self, "{name} starts");
        self.replicas[replica].process = Some(Process {
            machine: ControllerState::new(
                Role::Cluster,
                self.settings.load_balancer.clone(),
                epoch,
            ),
            epoch,
            readiness: BTreeMap::new(),
            election: Election::new(name.clone()),
            name,
            alarm: None,
        });
        self.list_for_replica(replica);
        self.within(ELECTION_PERIOD, move |world| {
            world.run_election(replica, epoch)
        });
    }

    pub fn kill_replica(&mut self, replica: usize) {
        if self.replicas[replica].process.take().is_some() {
            trace!(self, "replica {replica} is gone");
            let longest = self.pick(&[100, 10_000]);
            self.within(longest, move |world| world.start_replica(replica));
        }
    }

    pub fn list_for_replica(&mut self, replica: usize) {
        let nodes = self.vms.iter().filter_map(|vm| vm.node.clone()).collect();
        let hosts = self.service.iter().map(|&vm| node_name(vm)).collect();
        self.watch_replica(replica, Input::Nodes(nodes));
        self.watch_replica(
            replica,
            Input::Services([("shop/web".into(), hosts)].into()),
        );
    }

    pub fn watch_replicas(&mut self, input: Input) {
        self.watch_replica(0, input.clone());
        self.watch_replica(1, input);
    }

    fn watch_replica(&mut self, replica: usize, input: Input) {
        if let Some(epoch) = self.replicas[replica].process.as_ref().map(|p| p.epoch) {
            let arrival = self.in_order(|world| &mut world.replicas[replica].api);
            self.at(arrival, move |w| w.tell_replica(replica, epoch, input));
        }
    }

    pub fn tell_replica(&mut self, replica: usize, epoch: u64, input: Input) {
        if !matches!(input, Input::LeadUntil(_)) {
            trace!(self, "replica {replica} < {input:?}");
        }
        let now = self.clock();
        let Some(process) = self.process(replica, epoch) else {
            return;
        };
        let nodes = match &input {
            Input::Nodes(nodes) => nodes.as_slice(),
            Input::Node(node)
            | Input::NodeDeleted(node)
            | Input::Patched {
                result: Patched::Written(node) | Patched::Conflict(node),
                ..
            } => std::slice::from_ref(node),
            _ => &[],
        };
        for node in nodes {
            process
                .readiness
                .entry(node.name.clone())
                .or_default()
                .insert(node.ready);
        }
        process.machine.handle(now, input);
        self.poll_replica(replica, epoch);
    }

    fn poll_replica(&mut self, replica: usize, epoch: u64) {
        let time = self.now;
        let now = self.clock();
        let process = self.process(replica, epoch).unwrap();
        let actions = process.machine.poll(now);
        let wake = process.machine.wake_at().map(|at| at.0);
        if let Some(wake) = wake.filter(|wake| process.alarm.is_none_or(|alarm| *wake < alarm)) {
            process.alarm = Some(wake);
            self.at(wake, move |world| {
                let process = world.process(replica, epoch);
                if process.is_some_and(|p| p.alarm.take_if(|at| *at <= wake.max(time)).is_some()) {
                    world.poll_replica(replica, epoch);
                }
            });
        }
        self.check_leaders();
        for action in actions {
            trace!(self, "replica {replica} > {action:?}");
            let is_request = matches!(action, Action::Azure(..) | Action::Patch { .. });
            if is_request && self.crashes() {
                return self.kill_replica(replica);
            }
            match action {
                Action::CheckTurn(check) => self.check_turn(replica, epoch, check),
                Action::Azure(ticket, call) => self.call_arm(replica, epoch, ticket, call),
                Action::Patch {
                    ticket,
                    node,
                    patch,
                } => {
                    let vm = (0..self.vms.len()).find(|&vm| node_name(vm) == node);
                    let serve = move |world: &mut Self| world.patch(vm.unwrap(), patch);
                    self.request(self.replicas[replica].api, serve, move |world, result| {
                        let input = Input::Patched {
                            ticket,
                            node: node.clone(),
                            result: result.unwrap_or(Patched::Failed("timed out".into())),
                        };
                        world.tell_replica(replica, epoch, input);
                    });
                }
                _ => {}
            }
        }
    }

    fn patch(&mut self, vm: usize, patch: Patch) -> Patched {
        let result = match (patch, &self.vms[vm].node) {
            (Patch::Edit(edit), _) => self.edit_node(vm, &edit),
            (Patch::Ack { uid, ack }, Some(node)) if node.uid == uid => {
                ack.iter().for_each(|ack| self.check_ack(vm, ack));
                self.change_node(vm, |n| n.ack = ack.into()).ok_or(None)
            }
            (Patch::Ack { .. }, _) => Err(None),
        };
        match result {
            Ok(node) => Patched::Written(node),
            Err(Some(node)) => Patched::Conflict(*node),
            Err(None) => Patched::Failed("no such Node".into()),
        }
    }

    /// One turn of the election: a read of the Lease, and perhaps a write that its version guards.
    fn run_election(&mut self, replica: usize, epoch: u64) {
        let again = move |world: &mut Self| {
            world.after(ELECTION_PERIOD, move |w| w.run_election(replica, epoch))
        };
        let now = self.clock().mono;
        let lease = self.lease.clone();
        let version = self.lease_version;
        let unread = self.now < self.replicas[replica].api.cut_until || self.unlucky();
        let Some(process) = self.process(replica, epoch) else {
            return;
        };
        let marked = process.machine.is_marked(&node_name(replica));
        let me = &process.name;
        if unread || !process.machine.is_ready() {
            return again(self);
        }
        let step = process.election.step(now, &lease, marked);
        let leads = process.machine.is_leading(now);
        let holds = lease.holder == *me;
        let renewed = |holder: &String| Lease {
            holder: holder.clone(),
            renewed: now.0.to_string(),
            leaving: marked,
            successor: String::new(),
        };
        let (wanted, to_lead) = match step {
            Step::Hold => (Some(renewed(me)), true),
            Step::Wait if holds && !leads => (Some(renewed(me)), true),
            Step::Wait => (None, false),
            Step::Offer => {
                let successor = me.clone();
                (Some(Lease { successor, ..lease }), false)
            }
            Step::Release => {
                let vacant = Lease {
                    renewed: lease.renewed,
                    ..Lease::default()
                };
                (Some(vacant), false)
            }
        };
        if leads && (!holds || step == Step::Release) {
            self.tell_replica(replica, epoch, Input::LeadUntil(Moment(0)));
        }
        let Some(wanted) = wanted else {
            return again(self);
        };
        let write = move |world: &mut Self| {
            let current = world.lease_version == version;
            if current {
                if to_lead && !holds && version > 0 {
                    world.count("leader changed");
                }
                world.lease = wanted;
                world.lease_version += 1;
            }
            current
        };
        let answered = Rc::new(Cell::new(false));
        self.request(self.replicas[replica].api, write, move |world, written| {
            if answered.replace(true) {
                return;
            }
            if to_lead && written == Some(true) {
                world.tell_replica(replica, epoch, Input::LeadUntil(now + TERM));
            }
            again(world);
        });
    }
}
