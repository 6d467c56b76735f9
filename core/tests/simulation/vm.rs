//! One VM: its clock, its logind and its boots.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use lastcall_core::agent::Input;
use lastcall_core::protocol::{Node, Reason};
use lastcall_core::time::{Moment, Now};
use lastcall_core::warning::Shutdown;

use crate::agent::Agent;
use crate::events::Event;
use crate::evictions::EvictionHistory;
use crate::invariants::turns::TurnsSeen;
use crate::network::Link;
use crate::others::ForeignMarks;
use crate::pod_requests::FalseAnswer;
use crate::pods::{PlacedPod, Pods};
use crate::state_file::StateFile;
use crate::tasks::Tasks;
use crate::volumes::Volume;
use crate::world::{CALM, World, trace, wall};

/// A shutdown, or one state of an event that named the VM, as it really was. Each change of an
/// event ends one threat and begins another.
#[derive(Clone, Debug)]
pub struct Threat {
    /// A shutdown has no event.
    pub event: Option<Event>,
    pub reason: Reason,
    pub since: u64,
    pub deadline: u64,
    pub over: Option<u64>,
}

#[derive(Default)]
pub struct Vm {
    /// The VM's Node in the API server. A plain VM never has one.
    pub node: Option<Node>,
    /// Only a plain VM has a state file.
    pub state_file: Option<StateFile>,
    pub pods: Pods,
    /// The pods that have left the API. An agent may not know that yet.
    pub ended_pods: Pods,
    pub volumes: Vec<Volume>,
    pub tasks: Tasks,
    pub foreign: ForeignMarks,
    pub agent: Option<Agent>,
    /// Every threat that there has been.
    pub threats: Vec<Threat>,
    pub off: bool,
    pub boots: u64,
    /// The time at which the VM had been up for `uptime`.
    booted: u64,
    uptime: u64,
    pub clock_ahead: u64,
    pub has_had_wrong_clock: bool,
    pub api: Link,
    pub false_answer: Option<FalseAnswer>,
    pub imds: Link,
    logind_limit: u64,
    /// When the notice with each id first marked the Node.
    pub marked_since: BTreeMap<String, u64>,
    /// The ids of the notices that were acked.
    pub acked: BTreeSet<String>,
    /// The ids of the notices that got an ack other than `failed`.
    pub acked_well: BTreeSet<String>,
    pub evictions: EvictionHistory,
    /// When the Node was last deleted.
    pub last_deleted: Option<u64>,
    /// A person has removed a notice, with `lastcall restore` or without.
    pub restored_by_hand: bool,
    pub turns: TurnsSeen,
}

impl Vm {
    pub fn any(rng: &mut Rng) -> Self {
        Self {
            uptime: [60_000, 86_400_000][rng.usize(..2)],
            logind_limit: [5000, 15_000, 30_000][rng.usize(..3)],
            ..Self::default()
        }
    }

    pub fn any_plain(rng: &mut Rng) -> Self {
        Self {
            state_file: Some(StateFile::default()),
            ..Self::any(rng)
        }
    }

    pub fn is_plain(&self) -> bool {
        self.state_file.is_some()
    }

    /// The object that holds the notice: the Node, or what stands in for it on a plain VM.
    pub fn record(&self) -> Option<&Node> {
        let stand_in = self.state_file.as_ref().map(|file| &file.node);
        stand_in.or(self.node.as_ref())
    }

    /// The pod with this UID, whether or not it is still in the API.
    pub fn pod(&self, uid: &str) -> &PlacedPod {
        self.pods.get(uid).unwrap_or_else(|| &self.ended_pods[uid])
    }

    pub fn clock(&self, time: u64) -> Now {
        Now {
            mono: Moment(self.uptime + time - self.booted),
            wall: wall(time + self.clock_ahead),
        }
    }

    pub fn shutdown(&self) -> Option<&Threat> {
        let mut threats = self.threats.iter();
        threats.find(|threat| threat.event.is_none() && threat.over.is_none())
    }
}

impl World {
    pub fn begin_shutdown(&mut self, vm: usize) {
        let this = &mut self.vms[vm];
        if this.off || this.shutdown().is_some() || self.now >= CALM {
            return;
        }
        let since = self.now;
        let deadline = since + this.logind_limit;
        this.threats.push(Threat {
            event: None,
            reason: Reason::Shutdown,
            since,
            deadline,
            over: None,
        });
        self.at(deadline, move |world| world.finish_shutdown(vm, since));
        self.signal_shutdown(vm);
        self.lock_dropped(vm);
    }

    pub fn cancel_shutdown(&mut self, vm: usize) {
        self.end_shutdown(vm);
        self.signal_shutdown(vm);
    }

    fn end_shutdown(&mut self, vm: usize) {
        let threats = self.vms[vm].threats.iter_mut();
        for shutdown in threats.filter(|threat| threat.event.is_none()) {
            shutdown.over.get_or_insert(self.now);
        }
    }

    /// Tells the agent whether a shutdown is pending. logind never says for how long it has been.
    pub fn signal_shutdown(&mut self, vm: usize) {
        let this = &mut self.vms[vm];
        let state = match this.shutdown() {
            Some(_) => Shutdown::Pending(this.clock(self.now + this.logind_limit).mono),
            None => Shutdown::NotPending,
        };
        let Some(agent) = &mut this.agent else { return };
        // logind grants no lock during a shutdown.
        agent.holds_lock |= state == Shutdown::NotPending;
        let epoch = agent.epoch;
        self.tell_agent(vm, epoch, Input::Shutdown(state));
    }

    /// The shutdown goes on once no lock holds it, though another program's may for a while.
    pub fn lock_dropped(&mut self, vm: usize) {
        let this = &self.vms[vm];
        let held = this.agent.as_ref().is_some_and(|agent| agent.holds_lock);
        if let Some(since) = this.shutdown().map(|s| s.since).filter(|_| !held) {
            let others = self.pick(&[1, 1, 20_000]);
            self.within(others, move |world| world.finish_shutdown(vm, since));
        }
    }

    /// Powers the VM off, unless the shutdown that began at `since` has been cancelled.
    fn finish_shutdown(&mut self, vm: usize, since: u64) {
        if self.vms[vm].shutdown().is_some_and(|s| s.since == since) {
            self.power_off(vm);
        }
    }

    pub fn power_off(&mut self, vm: usize) {
        if self.now >= CALM || std::mem::replace(&mut self.vms[vm].off, true) {
            return;
        }
        trace!(self, "vm {vm} is off");
        // No mount outlasts a boot, so no drain has to wait for these volumes any more.
        self.vms[vm].evictions.drain_of_volume.clear();
        self.end_shutdown(vm);
        self.end_agent(vm);
        self.within(8000, move |world| world.report_readiness(vm));
        let back = (self.now + self.rng.u64(500..15_000)).min(CALM);
        self.at(back, move |world| {
            let this = &mut world.vms[vm];
            this.off = false;
            this.boots += 1;
            this.booted = world.now;
            this.uptime = 15_000;
            world.boot_units(vm);
            world.within(2000, move |world| world.report_readiness(vm));
            world.within(2000, move |world| world.start_agent(vm));
        });
    }

    fn report_readiness(&mut self, vm: usize) {
        let ready = !self.vms[vm].off;
        self.change_node(vm, |node| node.ready = ready);
    }
}
