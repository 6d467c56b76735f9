//! The controller's state: it routes each input to the cache and the reconcilers, and runs them.

use std::collections::HashSet;
use std::time::Duration;

use super::ack_writer::AckWriter;
use super::action::Action;
use super::impact_log::ImpactLog;
use super::input::{Input, Patched};
use super::node_cache::NodeCache;
use super::notice_expiry::NoticeExpiry;
use super::notice_log::{Ledger, NoticeLog};
use super::patch_queue::PatchQueue;
use super::preemption_event::PreemptionEvents;
use crate::balancer::{Balancer, Role};
use crate::config::LoadBalancer;
use crate::impact::Scene;
use crate::protocol::{Node, Turn};
use crate::reconciler::{Observation, Ticket};
use crate::record::{Cutoff, Stage, notice_of};
use crate::replace::{Fleet, Replacer, Reply};
use crate::time::{Alarm, Moment, Now};
use crate::turns::Turns;

/// For this long after one of our own patches, a list may still show the Node as it was before.
const LIST_LAG: Duration = Duration::from_secs(60);

/// After a pass over the pods, the next waits this many times as long as that one took.
const REST: u32 = 2;

/// One replica of the controller.
///
/// Give [`handle`](Self::handle) what has happened, then call [`poll`](Self::poll) and carry out its
/// actions, and poll again by [`wake_at`](Self::wake_at). Every request needs a reply, if only a
/// failure. A repeated reply is ignored. A new replica carries on from the Nodes, the pools and the
/// [`Ledger`].
pub struct ControllerState {
    role: Role,
    lead_until: Moment,
    leading: bool,
    tickets: Ticket,
    nodes: NodeCache,
    nodes_listed: bool,
    patches: PatchQueue,

    balancer: Balancer,
    replacer: Replacer,
    acks: AckWriter,
    expiry: NoticeExpiry,
    preemptions: PreemptionEvents,
    notice_log: NoticeLog,
    turns: Turns,
    impact_log: ImpactLog,

    /// When the latest poll began, if it made a pass over the pods.
    pass_began: Option<Moment>,
    /// The actions that the next poll returns.
    out: Vec<Action>,
}

/// The figures behind the controller's gauges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub leading: bool,
    pub marked: usize,
    /// The marked nodes that have no ack for their mark.
    pub waiting: usize,
    /// The resource groups, load balancers and pools whose last call was refused.
    pub refusals: usize,
    /// The pods that wait for a replacement.
    pub held_pods: usize,
}

impl ControllerState {
    /// `seed` makes the ids of the notices that the controller writes.
    pub fn new(role: Role, settings: LoadBalancer, seed: u64) -> Self {
        Self {
            role,
            lead_until: Moment(0),
            leading: false,
            tickets: Ticket::default(),
            nodes: NodeCache::default(),
            nodes_listed: false,
            patches: PatchQueue::default(),
            balancer: Balancer::new(role, settings),
            replacer: Replacer::default(),
            acks: AckWriter::default(),
            expiry: NoticeExpiry,
            preemptions: PreemptionEvents::new(seed),
            notice_log: NoticeLog::default(),
            turns: Turns::default(),
            impact_log: ImpactLog::default(),
            pass_began: None,
            out: Vec::new(),
        }
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        let time = now.mono;
        self.impact_log.look_again(time);
        match input {
            Input::Nodes(nodes) => self.relist(time, nodes),
            Input::Node(node) => self.update(time, node),
            Input::NodeDeleted(node) => {
                let name = node.name.clone();
                if self
                    .nodes
                    .get(&name)
                    .is_none_or(|known| known.node.uid == node.uid)
                {
                    self.update(time, node);
                    self.remove(time, &name);
                }
            }
            Input::Services(services) => self.balancer.set_services(time, services),
            Input::Service(name, nodes) => self.balancer.set_service(time, name, nodes),
            Input::Preemption(event) => {
                if let Some(tracked) = self.nodes.get(&event.node) {
                    self.patches.schedule(&event.node, Some(time));
                    self.preemptions.receive(now, &tracked.node, event);
                }
            }
            Input::LeadUntil(until) => {
                // Another replica may have led in a gap, even if no poll fell inside it.
                self.leading &= time < self.lead_until && time < until;
                self.lead_until = until;
            }
            Input::Ledger(ledger) => self.notice_log.adopt(time, ledger),
            Input::Turns(input) => self.turns.handle(time, input),
            Input::Settings(settings) => self.reconfigure(time, settings),
            Input::Patched {
                ticket,
                node,
                result,
            } => self.patched(time, ticket, &node, result),
            Input::Replace(reply) => {
                if let Reply::Slice(change) = &reply {
                    let (_, services, _) = self.replacer.known();
                    self.impact_log.slice_changing(time, change, services);
                }
                let mut out = Vec::new();
                let written = self.replacer.receive(time, reply, &mut out);
                self.out.extend(out.into_iter().map(Action::from));
                let is_known = |node: &Node| {
                    let known = self.nodes.get(&node.name);
                    known.is_some_and(|known| known.node.uid == node.uid)
                };
                if let Some(node) = written.filter(is_known) {
                    self.update(time, node);
                }
            }
            Input::Azure(ticket, reply) => {
                let mut out = Vec::new();
                self.balancer.receive(time, ticket, reply, &mut out);
                self.out.extend(out.into_iter().map(Action::from));
            }
        }
    }

    /// Runs the reconcilers that are due, and returns what has to be done.
    pub fn poll(&mut self, now: Now) -> Vec<Action> {
        let time = now.mono;
        let was_leading = self.leading;
        self.leading = time < self.lead_until && self.is_ready();
        if self.leading && !was_leading {
            self.start_leading(time);
        }
        self.impact_log.set_leading(time, self.leading);
        if self.balancer.due().is_some_and(|due| due <= time) {
            self.reconcile_balancer(now);
        }
        if self.leading && self.turns.due().is_some_and(|due| due <= time) {
            self.reconcile_turns(now);
        }
        while self.leading
            && let Some(name) = self.patches.pop_due(time)
        {
            self.reconcile_node(now, &name);
        }
        self.reconcile_replacer(now);
        if self.notice_log.due().is_some_and(|due| due <= time) {
            let reports = self.leading && self.role == Role::Cluster;
            self.notice_log
                .reconcile(now, &self.nodes, reports, &mut self.out);
        }
        self.reconcile_impact(now);
        std::mem::take(&mut self.out)
    }

    /// Takes the time at which a poll returned. On a slow CPU, a wave's passes would otherwise follow
    /// each other so closely that the Lease could not be renewed.
    pub fn poll_ended(&mut self, now: Moment) {
        if let Some(began) = self.pass_began.take() {
            let rested = now + now.since(began) * REST;
            self.replacer.rest_until(rested);
            self.impact_log.rest_until(rested);
        }
    }

    /// The monotonic time of the next `poll`, if no input comes first.
    pub fn wake_at(&self) -> Option<Moment> {
        let always = [
            self.balancer.due(),
            self.notice_log.due(),
            self.impact_log.due(),
        ];
        let as_leader = [
            self.patches.next_due(),
            self.replacer.due(),
            self.turns.due(),
            Some(self.lead_until),
        ];
        let as_leader = as_leader.into_iter().filter(|_| self.leading);
        always.into_iter().chain(as_leader).flatten().min()
    }

    /// Whether this replica knows enough to lead.
    pub fn is_ready(&self) -> bool {
        self.nodes_listed && self.balancer.is_ready()
    }

    pub fn is_leading(&self, now: Moment) -> bool {
        self.leading && now < self.lead_until
    }

    pub fn is_marked(&self, node: &str) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|tracked| tracked.mark().is_some())
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(|tracked| &tracked.node)
    }

    pub fn uses_azure(&self) -> bool {
        self.balancer.uses_azure()
    }

    /// What has been reported, for the next leader.
    pub fn ledger(&self) -> Ledger {
        self.notice_log.ledger()
    }

    /// The turns on the Nodes, with those that are still waited for.
    pub fn turns(&self) -> Vec<&Turn> {
        self.nodes
            .iter()
            .filter_map(|tracked| tracked.node.turn.get())
            .collect()
    }

    pub fn status(&self) -> Status {
        Status {
            leading: self.leading,
            marked: self.nodes.iter().filter(|n| n.mark().is_some()).count(),
            waiting: self.nodes.iter().filter(|n| n.awaits_ack()).count(),
            refusals: self.balancer.refusals(),
            held_pods: self.replacer.held_pods(),
        }
    }

    fn reconcile_balancer(&mut self, now: Now) {
        let members: Vec<_> = self
            .nodes
            .iter()
            .map(|tracked| tracked.as_member(self.patches.in_flight(&tracked.node.name).is_some()))
            .collect();
        let mut out = Vec::new();
        let decisions =
            self.balancer
                .reconcile(now, &members, self.leading, &mut self.tickets, &mut out);
        self.out.extend(out.into_iter().map(Action::from));
        for decision in decisions {
            if let Some(tracked) = self.nodes.get(&decision.node)
                && self.acks.decide(tracked, decision, &mut self.out)
            {
                self.patches.schedule(&tracked.node.name, Some(now.mono));
            }
        }
    }

    fn reconcile_replacer(&mut self, now: Now) {
        let mut out = Vec::new();
        if !self.leading || self.role == Role::Standalone {
            self.replacer.stop_leading(&mut out);
        } else if self.replacer.due().is_some_and(|due| due <= now.mono) {
            self.pass_began = Some(now.mono);
            let fleet = Fleet::new(self.nodes.iter().map(|it| (&it.node, it.mark().is_some())));
            self.replacer
                .reconcile(now, &fleet, &mut self.tickets, &mut out);
        } else {
            self.replacer.send_queued(&mut self.tickets, &mut out);
        }
        self.out.extend(out.into_iter().map(Action::from));
    }

    fn reconcile_turns(&mut self, now: Now) {
        let nodes: Vec<_> = self.nodes.iter().map(|tracked| &tracked.node).collect();
        let pass = self.turns.reconcile(now, &nodes);
        self.out.extend(pass.check.map(Action::CheckTurn));
        for name in pass.to_write {
            self.patches.schedule(&name, Some(now.mono));
        }
    }

    fn reconcile_impact(&mut self, now: Now) {
        for action in &self.out {
            if let Action::Report(Stage::End, record) = action {
                self.impact_log.ended(now.mono, record);
            }
        }
        if self.impact_log.due().is_none_or(|due| now.mono < due) {
            return;
        }
        self.pass_began = Some(now.mono);
        let (cache, services, open) = self.replacer.known();
        let node = |name: &str| self.nodes.get(name).map(|tracked| &tracked.node);
        let scene = Scene::new(cache, services, open, &node);
        let is_open = |node: &str, id: &str| self.notice_log.is_open(node, id);
        let pass = self.impact_log.reconcile(now, scene, is_open);
        let mut out = Vec::new();
        self.replacer.also_watch(pass.queries, &mut out);
        self.out.extend(out.into_iter().map(Action::from));
        let report = |record| Action::Report(Stage::Impact, Box::new(record));
        self.out.extend(pass.reports.into_iter().map(report));
    }

    /// Runs the reconcilers that patch a Node. The reply to a patch queues its Node again.
    fn reconcile_node(&mut self, now: Now, name: &str) {
        let Some(tracked) = self.nodes.get(name) else {
            return;
        };
        if self.patches.in_flight(name).is_some() {
            return;
        }
        let mut alarm = Alarm::new(now.mono);
        let edit = match self.role {
            Role::Cluster => {
                let removal = self.expiry.reconcile(now, &tracked.node, &mut alarm);
                removal.or(self.preemptions.reconcile(&tracked.node, now.wall))
            }
            Role::Standalone => None,
        };
        let ack = self.acks.reconcile(tracked, now.wall);
        // Pods are waiting for the ack, and a turn has time.
        let edit = edit.or_else(|| self.turns.edit(&tracked.node).filter(|_| ack.is_none()));
        let patch = self
            .patches
            .send(tracked, edit, ack, &mut alarm, &mut self.tickets);
        self.out.extend(patch);
        self.patches.schedule(name, alarm.wake());
    }

    fn start_leading(&mut self, now: Moment) {
        self.balancer.start_leading(now, self.tickets.advance());
        self.acks.start_leading();
        self.turns.start_leading(now);
        self.notice_log.start_leading(now);
        self.replacer.start_leading(now);
        for tracked in self.nodes.iter() {
            self.replacer.node_changed(now, Some(&tracked.node));
            self.patches.schedule(&tracked.node.name, Some(now));
        }
    }

    fn relist(&mut self, now: Moment, nodes: Vec<Node>) {
        let listed: HashSet<_> = nodes.iter().map(|node| &node.name).collect();
        let known = self.nodes.iter().map(|tracked| &tracked.node.name);
        let gone: Vec<_> = known
            .filter(|name| !listed.contains(name))
            .cloned()
            .collect();
        for name in gone {
            self.remove(now, &name);
        }
        for node in nodes {
            // Unless the list may lag behind our own patch, it is right, even if a restored etcd
            // has set the versions back.
            let last_patch = self.patches.last_reply(&node.name);
            if last_patch.is_none_or(|at| at + LIST_LAG < now) {
                self.nodes.forget_version(&node.name);
            }
            self.update(now, node);
        }
        self.nodes_listed = true;
        self.balancer.request_pass(now);
    }

    fn update(&mut self, now: Moment, node: Node) {
        let name = node.name.clone();
        match self.nodes.get(&name).map(|tracked| &tracked.node) {
            Some(old) if old.uid != node.uid => self.remove(now, &name),
            Some(old) if node.is_older_than(old) => return,
            Some(old) => {
                self.preemptions.look_for_answer(now, old);
                self.turns.on_node(now, old);
                let id = |node: &Node| notice_of(node).map(|notice| notice.id.clone());
                if id(old) != id(&node) {
                    self.notice_log.gone(now, old, Cutoff::NoticeRemoved);
                }
            }
            None => {}
        }
        let update = self
            .nodes
            .store(now, node, self.balancer.settings(), &mut self.tickets);
        if update.mark_changed {
            self.acks.forget(&name);
            self.patches.reset_backoff(&name);
            if let Some(mark) = update.tracked.mark() {
                self.balancer.node_marked(now, mark.ticket);
            }
        }
        self.turns.on_node(now, &update.tracked.node);
        if update.affects_pools {
            self.balancer.request_pass(now);
        }
        self.notice_log.present(now, &update.tracked.node);
        if self.role == Role::Cluster {
            self.impact_log
                .present(now, &update.tracked.node, !self.nodes_listed);
        }
        self.replacer.node_changed(now, Some(&update.tracked.node));
        self.patches.schedule(&name, Some(now));
    }

    fn remove(&mut self, now: Moment, name: &str) {
        let Some(node) = self.nodes.remove(name) else {
            return;
        };
        self.turns.on_node(now, &node);
        self.patches.forget(name);
        self.acks.forget(name);
        self.preemptions.forget(name);
        self.replacer.node_changed(now, None);
        self.notice_log.gone(now, &node, Cutoff::NodeDeleted);
        self.balancer.request_pass(now);
        if self.leading {
            // A taint alone is no warning: the cloud provider adds one after the VM has stopped.
            let marked = node.is_marked();
            self.out
                .push(Action::Observe(Observation::NodeDeleted { marked }));
        }
    }

    fn patched(&mut self, now: Moment, ticket: Ticket, name: &str, result: Patched) {
        let is_awaited = self.patches.in_flight(name) == Some(ticket);
        let Some(tracked) = self.nodes.get(name).filter(|_| is_awaited) else {
            return;
        };
        let observation = self.patches.finish(now, tracked, &result);
        self.out.extend(observation.map(Action::Observe));
        // A node does not return to its pools while it has a patch in flight.
        self.balancer.request_pass(now);
        if let Patched::Written(node) | Patched::Conflict(node) = result
            && node.uid == tracked.node.uid
        {
            self.update(now, node);
        }
        self.patches.schedule(name, Some(now));
    }

    fn reconfigure(&mut self, now: Moment, settings: LoadBalancer) {
        for name in self.nodes.reconfigure(now, &settings, &mut self.tickets) {
            self.acks.forget(&name);
            self.patches.reset_backoff(&name);
        }
        self.balancer.set_settings(now, settings);
        // The next poll starts a new term, which looks at everything again.
        self.leading = false;
    }
}
