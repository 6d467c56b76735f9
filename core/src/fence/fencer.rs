//! Routes each input to its node, and shares the limits between the nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::fence_limit::FenceLimit;
use super::heartbeat::{Heartbeat, LastHeartbeat};
use super::identity::known_vm;
use super::messages::{Action, Call, Input, Observation, Reply, Request};
use super::queue::Queue;
use super::read_limit::ReadLimit;
use super::recovery::{FOLLOWED_FOR, Recovery};
use super::steps::standing_fence;
use super::watched_node::{Want, WatchedNode};
use crate::protocol::Node;
use crate::reconciler::Ticket;
use crate::time::{Alarm, Moment, Now};

/// One replica's part in fencing.
///
/// Give [`handle`](Self::handle) what has happened, then call [`poll`](Self::poll) and carry out its
/// actions, and poll again by [`wake_at`](Self::wake_at). A replica that does not lead only watches.
pub struct Fencer {
    nodes: BTreeMap<String, Box<WatchedNode>>,
    /// The Leases that have come before their Nodes.
    early_beats: BTreeMap<String, LastHeartbeat>,
    /// The records that are being completed, by the Node's UID.
    recoveries: BTreeMap<String, Recovery>,
    due: Queue,
    /// The nodes that wait to read their VMs, by their last read, so that none starves another.
    suspects: Queue,
    routine: Queue,
    all_reads: ReadLimit,
    routine_reads: ReadLimit,
    limit: FenceLimit,
    leading: bool,
    tickets: Ticket,
    wake: Option<Moment>,
    out: Vec<Action>,
}

/// The figures behind the gauges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub fenced: usize,
    /// The Ready nodes that could not be fenced, since their VMs are not on record.
    pub unknown_vms: usize,
}

impl Default for Fencer {
    fn default() -> Self {
        Self {
            nodes: BTreeMap::new(),
            early_beats: BTreeMap::new(),
            recoveries: BTreeMap::new(),
            due: Queue::default(),
            suspects: Queue::default(),
            routine: Queue::default(),
            all_reads: ReadLimit::ALL_VMS,
            routine_reads: ReadLimit::ROUTINE,
            limit: FenceLimit::default(),
            leading: false,
            tickets: Ticket::default(),
            wake: None,
            out: Vec::new(),
        }
    }
}

impl Fencer {
    pub fn handle(&mut self, now: Now, input: Input) {
        match input {
            Input::Nodes(nodes) => {
                let listed: BTreeSet<_> = nodes.iter().map(|node| &node.name).collect();
                let gone = self.nodes.keys().filter(|name| !listed.contains(name));
                for name in gone.cloned().collect::<Vec<_>>() {
                    self.delete(now.mono, &name);
                }
                // A restored etcd sets the versions back, so a list wins, unless it may lag behind a fence.
                for watched in self.nodes.values_mut() {
                    if watched.node.fence.is_absent() {
                        watched.node.resource_version.clear();
                    }
                }
                nodes.into_iter().for_each(|node| self.store(now, node));
            }
            Input::Node(node) => self.store(now, *node),
            Input::NodeDeleted(node) => {
                let name = node.name.clone();
                if self
                    .nodes
                    .get(&name)
                    .is_some_and(|w| w.node.uid == node.uid)
                {
                    self.store(now, *node);
                    self.delete(now.mono, &name);
                }
            }
            Input::Heartbeat(name, heartbeat) => self.beat(now, name, heartbeat),
            Input::LeaseDeleted(name) => drop(self.early_beats.remove(&name)),
            Input::Reply {
                node,
                ticket,
                reply,
            } => self.receive(now, &node, ticket, reply),
        }
    }

    pub fn poll(&mut self, now: Now, leading: bool) -> Vec<Action> {
        if std::mem::replace(&mut self.leading, leading) != leading {
            // Another replica may act in between, so a new term starts from the Nodes alone.
            self.recoveries.clear();
            for (name, watched) in &mut self.nodes {
                watched.forget_evidence();
                self.due.set(name, Some(now.mono));
            }
        }
        let mut alarm = Alarm::new(now.mono);
        while let Some(name) = self.due.pop_if(|due| alarm.reached(due)) {
            self.reconcile(now, &name);
        }
        if leading {
            self.read_vms(now, &mut alarm);
            self.follow_recoveries(&mut alarm);
        }
        self.wake = alarm.wake();
        std::mem::take(&mut self.out)
    }

    /// The time of the next `poll`, if no input comes first.
    pub fn wake_at(&self) -> Option<Moment> {
        self.wake
    }

    pub fn status(&self) -> Status {
        let count = |test: fn(&Node) -> bool| self.nodes.values().filter(|w| test(&w.node)).count();
        Status {
            fenced: count(|node| node.fence.get().is_some()),
            unknown_vms: count(|node| node.ready && known_vm(node).is_none()),
        }
    }

    /// The `providerID` of each Node that has one.
    pub fn provider_ids(&self) -> impl Iterator<Item = &str> {
        let nodes = self.nodes.values();
        nodes.filter_map(|watched| watched.node.provider_id.as_deref())
    }

    fn store(&mut self, now: Now, node: Node) {
        let name = node.name.clone();
        let same = self.nodes.get_mut(&name).filter(|w| w.node.uid == node.uid);
        let proven = |node: &Node| node.fence.get().map(|fence| fence.proven);
        match same {
            Some(watched) if node.is_older_than(&watched.node) => return,
            Some(watched) => {
                if proven(&watched.node) != proven(&node) {
                    self.limit.count_existing(now, &node);
                }
                watched.update(now.mono, node);
            }
            None => {
                self.limit.count_existing(now, &node);
                let inherited = self.nodes.get(&name).and_then(|old| old.last);
                let last = self.early_beats.remove(&name).or(inherited);
                let watched = WatchedNode::new(now.mono, node, last);
                self.nodes.insert(name.clone(), Box::new(watched));
            }
        }
        self.due.set(&name, Some(now.mono));
    }

    fn delete(&mut self, now: Moment, name: &str) {
        if let Some(watched) = self.nodes.get_mut(name) {
            watched.is_deleted = true;
            self.due.set(name, Some(now));
        }
    }

    fn beat(&mut self, now: Now, name: String, heartbeat: Heartbeat) {
        if let Some(watched) = self.nodes.get_mut(&name) {
            watched.beat(now, heartbeat);
            self.due.set(&name, Some(now.mono));
        } else {
            self.early_beats
                .insert(name, LastHeartbeat::new(now, heartbeat));
        }
    }

    fn receive(&mut self, now: Now, name: &str, ticket: Ticket, reply: Reply) {
        let mut recoveries = self.recoveries.values_mut();
        if let Some(recovery) = recoveries.find(|r| r.pending == Some(ticket)) {
            let pods = match reply {
                Reply::Pods(pods) => pods,
                _ => Vec::new(),
            };
            recovery.found(now.mono, pods);
            self.due.set(name, Some(now.mono));
            return;
        }
        let Some(watched) = self.nodes.get_mut(name).filter(|w| w.awaits(ticket)) else {
            return;
        };
        let node = match &reply {
            Reply::Written(node) | Reply::Conflict(node) | Reply::Lease(_, node) => {
                Some(Node::clone(node))
            }
            Reply::Vm(Err(error)) if error.retry_after.is_some() => {
                // The limit that was hit may be one that all VMs share.
                self.all_reads.pause_until(now.mono);
                None
            }
            _ => None,
        };
        let recovery = recovery_of(&mut self.recoveries, &watched.node);
        watched.receive(now, reply, recovery);
        if let Some(node) = node.filter(|node| node.uid == watched.node.uid) {
            self.store(now, node);
        }
        self.due.set(name, Some(now.mono));
    }

    fn reconcile(&mut self, now: Now, name: &str) {
        let Some(watched) = self.nodes.get_mut(name) else {
            return;
        };
        let mut alarm = Alarm::new(now.mono);
        let want = if self.leading {
            let recovery = recovery_of(&mut self.recoveries, &watched.node);
            watched.want(now, recovery.as_deref(), &mut self.limit, &mut alarm)
        } else {
            watched.observations.clear();
            Want::Nothing
        };
        let node = &watched.node;
        let observe = |observation| Action::Observe(node.into(), observation);
        self.out.extend(watched.observations.drain(..).map(observe));
        if let (Want::Call(Call::ListPods, _), Some(fence)) = (&want, standing_fence(node))
            && recovery_of(&mut self.recoveries, node).is_none()
        {
            let recovery = Recovery::new(now.mono, node, fence);
            self.recoveries.insert(node.uid.clone(), recovery);
        }

        self.suspects.set(name, None);
        self.routine.set(name, None);
        self.due.set(name, alarm.wake());
        match want {
            Want::Nothing if watched.is_over() => drop(self.nodes.remove(name)),
            Want::Nothing => {}
            Want::Read {
                is_suspected,
                last_read,
            } => {
                let queue = if is_suspected {
                    &mut self.suspects
                } else {
                    &mut self.routine
                };
                queue.set(name, Some(last_read));
            }
            Want::Call(call, until) => self.send(now, name, call, until),
        }
    }

    fn read_vms(&mut self, now: Now, alarm: &mut Alarm) {
        loop {
            let (next, next_routine) = (self.all_reads.next(), self.routine_reads.next());
            let name = if !self.suspects.is_empty() {
                self.suspects.pop_if(|_| alarm.reached(next))
            } else {
                let name = self
                    .routine
                    .pop_if(|_| alarm.reached(next.max(next_routine)));
                name.inspect(|_| self.routine_reads.spend(now.mono))
            };
            let Some(name) = name else { return };
            let watched = self.nodes.get(&name);
            if let Some(address) = watched.and_then(|w| w.node.provider_id.clone()) {
                self.all_reads.spend(now.mono);
                self.send(now, &name, Call::ReadVm(address), None);
            }
        }
    }

    fn send(&mut self, now: Now, name: &str, call: Call, until: Option<Moment>) {
        let Some(watched) = self.nodes.get_mut(name) else {
            return;
        };
        let ticket = self.tickets.advance();
        watched.send(now, ticket, &call);
        self.out.push(Action::Request(Request {
            node: name.into(),
            ticket,
            call,
            until,
        }));
    }

    fn follow_recoveries(&mut self, alarm: &mut Alarm) {
        self.recoveries.retain(|_, recovery| {
            let is_late = alarm.reached(recovery.began + FOLLOWED_FOR);
            if (is_late || recovery.is_complete()) && !recovery.is_reported {
                recovery.is_reported = true;
                let ended = Observation::Ended(Box::new(recovery.fence.clone()));
                self.out.push(Action::Observe(recovery.node.clone(), ended));
            }
            if let Some(lookups) = recovery.lookups(alarm).filter(|_| !is_late) {
                let ticket = self.tickets.advance();
                recovery.pending = Some(ticket);
                self.out.push(Action::Request(Request {
                    node: recovery.node.name.clone(),
                    ticket,
                    call: Call::FindPods(lookups),
                    until: None,
                }));
            }
            !is_late
        });
    }
}

/// The recovery that belongs to the fence that is on the Node.
fn recovery_of<'a>(
    recoveries: &'a mut BTreeMap<String, Recovery>,
    node: &Node,
) -> Option<&'a mut Recovery> {
    let fence = standing_fence(node)?;
    recoveries.get_mut(&node.uid).filter(|r| r.is_for(fence))
}
