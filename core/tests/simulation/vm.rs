//! One VM: its Scheduled Events, its logind and its boots.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use lastcall_core::agent::Input;
use lastcall_core::protocol::{Node, Reason};
use lastcall_core::time::{Moment, Now};
use lastcall_core::warning::Shutdown;

use crate::agent::Agent;
use crate::api::{Foreign, Workload};
use crate::events::{Document, Event};
use crate::world::{CALM, Link, World, trace, wall};

/// An event or a shutdown, as it really was.
#[derive(Clone, Debug)]
pub struct Warning {
    /// A shutdown has none.
    pub event: Option<Event>,
    pub reason: Reason,
    pub since: u64,
    pub deadline: u64,
    pub over: Option<u64>,
}

#[derive(Default)]
pub struct Vm {
    /// As events list it.
    pub name: String,
    pub node: Option<Node>,
    pub pods: BTreeMap<String, Workload>,
    pub foreign: Foreign,
    pub agent: Option<Agent>,
    pub warnings: Vec<Warning>,
    pub off: bool,
    pub boots: u64,
    /// A time of this boot, and the uptime then.
    booted: (u64, u64),
    pub clock_ahead: u64,
    pub api: Link,
    pub imds: Link,
    logind_limit: u64,
    /// When each id first marked the Node, and the ids that were acked, and not with `failed`.
    pub marked_since: BTreeMap<String, u64>,
    pub acked: BTreeSet<String>,
    pub acked_well: BTreeSet<String>,
    pub last_deleted: Option<u64>,
    pub restored_by_hand: bool,
}

impl Vm {
    pub fn new(index: usize, rng: &mut Rng) -> Self {
        Self {
            // Each name is the start of the next.
            name: format!("pool_1{}", "0".repeat(index)),
            booted: (0, [60_000, 86_400_000][rng.usize(..2)]),
            logind_limit: [5000, 15_000, 30_000][rng.usize(..3)],
            ..Self::default()
        }
    }

    pub fn clock(&self, time: u64) -> Now {
        Now {
            mono: Moment(self.booted.1 + time - self.booted.0),
            wall: wall(time + self.clock_ahead),
        }
    }

    pub fn shutdown(&self) -> Option<&Warning> {
        (self.warnings.iter()).find(|w| w.event.is_none() && w.over.is_none())
    }
}

impl World {
    /// Every VM of the placement group gets the same document.
    pub fn document(&self) -> Document {
        let listed = (self.vms.iter().flat_map(|vm| &vm.warnings)).filter(|w| w.over.is_none());
        let mut events: Vec<_> = listed.filter_map(|w| w.event.clone()).collect();
        events.sort_by(|a, b| a.id.cmp(&b.id));
        events.dedup();
        Document {
            events,
            incomplete: false,
            date: wall(self.now / 1000 * 1000),
        }
    }

    pub fn announce(&mut self, vms: &[usize], kind: &str, notice: u64) -> String {
        let deadline = (self.now + notice).div_ceil(1000) * 1000;
        let event = Event {
            id: format!("{kind}-{}-{}", self.now, self.rng.u16(..)),
            kind: kind.into(),
            resources: vms.iter().map(|&vm| self.vms[vm].name.clone()).collect(),
            not_before: Some(wall(deadline)),
            by_user: self.rng.bool(),
        };
        trace!(self, "azure announces {event:?}");
        for &vm in vms {
            self.vms[vm].warnings.push(Warning {
                reason: event.reason(),
                event: Some(event.clone()),
                since: self.now,
                deadline,
                over: None,
            });
        }
        self.document_changed();
        let id = event.id.clone();
        // A hardware failure has no notice at all.
        let start = if notice == 0 { self.now } else { deadline };
        self.at(start, move |world| world.start_event(&id));
        event.id
    }

    /// Changes the event for each VM that it names, and gives those.
    fn change_event(&mut self, id: &str, change: impl Fn(&mut Warning) -> bool) -> Vec<usize> {
        let mut changed = Vec::new();
        for (index, vm) in self.vms.iter_mut().enumerate() {
            let mut listed = vm.warnings.iter_mut().filter(|w| w.over.is_none());
            let found = listed.find(|w| w.event.as_ref().is_some_and(|event| event.id == id));
            changed.extend(found.is_some_and(&change).then_some(index));
        }
        if !changed.is_empty() {
            self.document_changed();
        }
        changed
    }

    pub fn start_event(&mut self, id: &str) {
        let now = self.now;
        let started = self.change_event(id, |warning| {
            let event = warning.event.as_mut().unwrap();
            warning.deadline = warning.deadline.min(now);
            event.not_before.take().is_some()
        });
        for vm in started {
            trace!(self, "azure starts {id}");
            match self.rng.bool() {
                _ if id.starts_with("Freeze") || id.starts_with("Rebalance") => {}
                true => self.within(1500, move |world| world.begin_shutdown(vm)),
                false => self.within(5000, move |world| world.power_off(vm)),
            }
            let (id, lasts) = (id.to_owned(), self.rng.u64(2000..20_000));
            self.after(lasts, move |world| world.end_event(&id));
        }
    }

    pub fn end_event(&mut self, id: &str) {
        trace!(self, "azure drops {id}");
        let now = self.now;
        self.change_event(id, |warning| warning.over.replace(now).is_none());
    }

    pub fn begin_shutdown(&mut self, vm: usize) {
        let this = &mut self.vms[vm];
        if this.off || this.shutdown().is_some() || self.now >= CALM {
            return;
        }
        let (since, deadline) = (self.now, self.now + this.logind_limit);
        this.warnings.push(Warning {
            event: None,
            reason: Reason::Shutdown,
            since,
            deadline,
            over: None,
        });
        self.at(deadline, move |world| {
            if world.vms[vm].shutdown().is_some_and(|w| w.since == since) {
                world.power_off(vm);
            }
        });
        self.signal_shutdown(vm);
        self.lock_dropped(vm);
    }

    pub fn cancel_shutdown(&mut self, vm: usize) {
        self.end_shutdown(vm);
        self.signal_shutdown(vm);
    }

    fn end_shutdown(&mut self, vm: usize) {
        for warning in self.vms[vm]
            .warnings
            .iter_mut()
            .filter(|w| w.event.is_none())
        {
            warning.over.get_or_insert(self.now);
        }
    }

    /// Also what an agent finds when it connects: it cannot tell how long a shutdown has been pending.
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
        if let Some(since) = this.shutdown().map(|w| w.since).filter(|_| !held) {
            let others = self.pick(&[1, 1, 20_000]);
            self.within(others, move |world| {
                if world.vms[vm].shutdown().is_some_and(|w| w.since == since) {
                    world.power_off(vm);
                }
            });
        }
    }

    pub fn power_off(&mut self, vm: usize) {
        if self.now >= CALM || std::mem::replace(&mut self.vms[vm].off, true) {
            return;
        }
        trace!(self, "vm {vm} is off");
        self.end_shutdown(vm);
        self.vms[vm].agent = None;
        self.within(8000, move |world| world.report_readiness(vm));
        let back = (self.now + self.rng.u64(500..15_000)).min(CALM);
        self.at(back, move |world| {
            let this = &mut world.vms[vm];
            (this.off, this.boots, this.booted) = (false, this.boots + 1, (world.now, 15_000));
            world.within(2000, move |world| world.report_readiness(vm));
            world.within(2000, move |world| world.start_agent(vm));
        });
    }

    fn report_readiness(&mut self, vm: usize) {
        let ready = !self.vms[vm].off;
        self.change_node(vm, |node| node.ready = ready);
    }
}
