//! Every decision of the controller. No I/O and no clock: time is an argument.
//!
//! Give [`Machine::handle`] what has happened, then call [`Machine::poll`] and perform its actions,
//! and call it again by [`Machine::wake_at`]. Every request needs a reply, if only a failure; a
//! repeated one is ignored. A new machine carries on from the Nodes, the pools and the [`Ledger`].

mod balancer;
mod decide;
mod io;
mod journal;
mod member;
mod pass;
mod preemption;
mod tally;
#[cfg(test)]
mod tests;
mod timing;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

pub use decide::{allows, home_group};
pub use io::*;
pub use journal::Ledger;
pub use preemption::Preemption;

use self::decide::World;
use self::journal::Journal;
use self::member::{Member, Members, Verdict};
use self::pass::{Azure, Finding};
use self::timing::Alarm;
use crate::config::{LoadBalancer, LoadBalancerMode};
use crate::protocol::{AckResult, Node};
use crate::record::Cutoff;

/// A pass looks at every node, so a burst of changes shares one.
const PASS_GAP: Duration = Duration::from_millis(25);
/// For this long a list may predate the reply to one of our own writes.
const LIST_LAG: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Cluster,
    /// One plain VM. Other entries count as usable, and its notice and record are the agent's.
    Solo,
}

pub struct Machine {
    role: Role,
    settings: LoadBalancer,
    ids: fastrand::Rng,
    tickets: Ticket,
    members: Members,
    nodes_listed: bool,
    services: Option<Services>,
    lead_until: Duration,
    leading: bool,
    azure: Azure,
    journal: Journal,
    pass_due: Option<Duration>,
    next_pass_allowed: Duration,
    /// The members that may be owed a write, and when.
    chores: BTreeSet<(Duration, String)>,
    out: Vec<Action>,
}

impl Machine {
    /// `seed` makes the ids of the notices that it writes.
    pub fn new(role: Role, settings: LoadBalancer, seed: u64) -> Self {
        Self {
            role,
            settings,
            ids: fastrand::Rng::with_seed(seed),
            tickets: Ticket::default(),
            members: Members::new(),
            nodes_listed: false,
            services: (role == Role::Solo).then(Services::new),
            lead_until: Duration::ZERO,
            leading: false,
            azure: Azure::default(),
            journal: Journal::default(),
            pass_due: None,
            next_pass_allowed: Duration::ZERO,
            chores: BTreeSet::new(),
            out: Vec::new(),
        }
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        let time = now.mono;
        match input {
            Input::Nodes(nodes) => self.relist(time, nodes),
            Input::Node(node) => self.update(time, node),
            Input::NodeDeleted(node) => {
                let (name, known) = (node.name.clone(), self.members.get(&node.name));
                if known.is_none_or(|member| member.node.uid == node.uid) {
                    self.update(time, node);
                    self.remove(time, &name);
                }
            }
            Input::Services(services) => {
                self.services = Some(services);
                self.want_pass(time);
            }
            Input::Service(name, nodes) => {
                match (&mut self.services, nodes) {
                    (Some(services), Some(nodes)) => drop(services.insert(name, nodes)),
                    (Some(services), None) => drop(services.remove(&name)),
                    (None, _) => {}
                }
                self.want_pass(time);
            }
            Input::Preemption(preemption) => {
                let name = preemption.node.clone();
                if let Some(member) = self.members.get_mut(&name) {
                    member.announce(now, preemption);
                    self.schedule(&name, Some(time));
                }
            }
            Input::LeadUntil(until) => {
                // Another replica may have led in a gap, even if no poll fell inside it.
                self.leading &= time < self.lead_until && time < until;
                self.lead_until = until;
            }
            Input::Ledger(ledger) => self.journal.adopt(time, ledger),
            Input::Settings(settings) => self.reconfigure(time, settings),
            Input::Patched {
                ticket,
                node,
                result,
            } => self.patched(time, ticket, &node, result),
            Input::Azure(ticket, reply) => {
                (self.azure).receive(time, (ticket, reply), &self.settings, &mut self.out);
                self.want_pass(time);
            }
        }
    }

    pub fn poll(&mut self, now: Now) -> Vec<Action> {
        let time = now.mono;
        let was_leading = self.leading;
        self.leading = time < self.lead_until && self.is_ready();
        if self.leading && !was_leading {
            self.take_the_lead(time);
        }
        if self.pass_due.is_some_and(|due| due <= time) {
            self.pass(now);
        }
        while self.leading
            && let Some((_, name)) = self.chores.first().filter(|(due, _)| *due <= time)
        {
            self.chore(now, name.clone());
        }
        if self.journal.due.is_some_and(|due| due <= time) {
            let reports = self.leading && self.role == Role::Cluster;
            (self.journal).step(&self.members, reports, Alarm::new(now), &mut self.out);
        }
        std::mem::take(&mut self.out)
    }

    /// The monotonic time of the next `poll`, if no input comes first.
    pub fn wake_at(&self) -> Option<Duration> {
        let chore = self.chores.first().map(|(due, _)| *due);
        let as_leader = [chore, Some(self.lead_until)].map(|due| due.filter(|_| self.leading));
        let always = [self.pass_due, self.journal.due];
        always.into_iter().chain(as_leader).flatten().min()
    }

    /// Whether it knows enough to lead.
    pub fn is_ready(&self) -> bool {
        self.nodes_listed && (self.services.is_some() || !self.uses_azure())
    }

    pub fn is_leading(&self, now: Duration) -> bool {
        self.leading && now < self.lead_until
    }

    pub fn is_marked(&self, node: &str) -> bool {
        (self.members.get(node)).is_some_and(|member| member.mark.is_some())
    }

    pub fn uses_azure(&self) -> bool {
        self.settings.mode == LoadBalancerMode::AdminState
    }

    /// What has been reported, for the next leader.
    pub fn ledger(&self) -> Ledger {
        self.journal.ledger()
    }

    pub fn status(&self) -> Status {
        let count = |is: fn(&Member) -> bool| self.members.values().filter(|m| is(m)).count();
        Status {
            leading: self.leading,
            marked: count(|member| member.mark.is_some()),
            waiting: count(Member::is_waiting),
            refusals: self.azure.refusals(),
        }
    }

    fn relist(&mut self, now: Duration, nodes: Vec<Node>) {
        let listed: HashSet<_> = nodes.iter().map(|node| node.name.as_str()).collect();
        let gone = self
            .members
            .keys()
            .filter(|name| !listed.contains(name.as_str()));
        for name in gone.cloned().collect::<Vec<_>>() {
            self.remove(now, &name);
        }
        for node in nodes {
            // Otherwise the list is right, even if a restored etcd has set the versions back.
            if let Some(member) = self.members.get_mut(&node.name)
                && member.patched_at.is_none_or(|at| at + LIST_LAG < now)
            {
                member.node.resource_version.clear();
            }
            self.update(now, node);
        }
        self.nodes_listed = true;
        self.want_pass(now);
    }

    fn update(&mut self, now: Duration, node: Node) {
        let name = node.name.clone();
        if (self.members.get(&name)).is_some_and(|member| member.node.uid != node.uid) {
            self.remove(now, &name);
        }
        let (member, mut matters) = match self.members.get_mut(&name) {
            Some(member) if node.is_older_than(&member.node) => return,
            Some(member) => {
                member.note_agent(now);
                let old = std::mem::replace(&mut member.node, node);
                let new = &member.node;
                let ids = [&old, new].map(|node| node.notice.get().map(|notice| &notice.id));
                if ids[0] != ids[1] {
                    self.journal.gone(now, &old, Cutoff::NoticeRemoved);
                }
                let matters = (old.ready, old.deleting) != (new.ready, new.deleting)
                    || old.addresses != new.addresses
                    || old.provider_id != new.provider_id
                    || (member.mark.is_none() && old.ack != new.ack);
                (member, matters)
            }
            None => {
                let member = Box::new(Member::new(node));
                (self.members.entry(name.clone()).or_insert(member), true)
            }
        };
        if matters {
            member.locate(&self.settings);
        }
        if member.remark(now, &self.settings, &mut self.tickets) {
            matters = true;
            if let Some(mark) = &member.mark {
                self.azure.marked(now, mark.ticket);
            }
        }
        self.journal.present(now, &member.node);
        self.schedule(&name, Some(now));
        if matters {
            self.want_pass(now);
        }
    }

    fn remove(&mut self, now: Duration, name: &str) {
        self.schedule(name, None);
        let Some(member) = self.members.remove(name) else {
            return;
        };
        self.journal.gone(now, &member.node, Cutoff::NodeDeleted);
        if self.leading {
            // A taint alone is no warning: the cloud provider adds one after the VM has stopped.
            let marked = member.node.is_marked();
            self.out.push(Action::Note(Note::Vanished { marked }));
        }
        self.want_pass(now);
    }

    fn patched(&mut self, now: Duration, ticket: Ticket, name: &str, result: Patched) {
        let Some(member) = self.members.get_mut(name).filter(|m| m.awaits(ticket)) else {
            return;
        };
        self.out
            .extend(member.settle(now, &result).map(Action::Note));
        let may_return = member.mark.is_none();
        if let Patched::Written(node) | Patched::Conflict(node) = result
            && node.uid == member.node.uid
        {
            self.update(now, node);
        }
        self.schedule(name, Some(now));
        if may_return {
            self.want_pass(now);
        }
    }

    fn reconfigure(&mut self, now: Duration, settings: LoadBalancer) {
        self.settings = settings;
        self.azure = Azure::default();
        for member in self.members.values_mut() {
            member.locate(&self.settings);
            member.remark(now, &self.settings, &mut self.tickets);
        }
        // The next poll starts a new term, which looks at everything again.
        self.leading = false;
        self.want_pass(now);
    }

    fn take_the_lead(&mut self, now: Duration) {
        self.azure.took_the_lead(now, self.tickets.advance());
        self.chores.clear();
        for (name, member) in &mut self.members {
            member.mark.iter_mut().for_each(|mark| mark.verdict = None);
            member.due = Some(now);
            self.chores.insert((now, name.clone()));
        }
        (self.pass_due, self.journal.due) = (Some(now), Some(now));
    }

    fn want_pass(&mut self, now: Duration) {
        let wanted = now.max(self.next_pass_allowed);
        self.pass_due = Some(self.pass_due.map_or(wanted, |due| due.min(wanted)));
    }

    fn pass(&mut self, now: Now) {
        let mut alarm = Alarm::new(now);
        let findings = match &self.services {
            _ if !self.uses_azure() => self.skip_all(),
            Some(services) => {
                let world = World::new(&self.members, services, &self.settings, self.role);
                let (tickets, out) = (&mut self.tickets, &mut self.out);
                (self.azure).pass(&world, self.leading, &mut alarm, tickets, out)
            }
            None => Vec::new(),
        };
        self.next_pass_allowed = now.mono + PASS_GAP;
        self.pass_due = alarm.next.map(|due| due.max(self.next_pass_allowed));
        for finding in findings {
            self.conclude(now.mono, finding);
        }
    }

    fn skip_all(&self) -> Vec<Finding> {
        let unanswered =
            |member: &Member| member.mark.as_ref().is_some_and(|m| m.verdict.is_none());
        let skipped = |name: &String| Finding {
            node: name.clone(),
            verdict: Some(Verdict {
                result: AckResult::Skipped,
                message: "loadBalancer.mode is none".into(),
            }),
            trouble: None,
        };
        let members = self.members.iter().filter(|(_, member)| unanswered(member));
        members.map(|(name, _)| skipped(name)).collect()
    }

    fn conclude(&mut self, now: Duration, finding: Finding) {
        let Some(member) = self.members.get_mut(&finding.node) else {
            return;
        };
        let Some(mark) = &mut member.mark else { return };
        if let Some(message) = finding.trouble
            && !std::mem::replace(&mut mark.setback_told, true)
        {
            let node = NodeRef::from(&member.node);
            self.out.push(Action::Note(Note::Setback { node, message }));
        }
        if mark.verdict != finding.verdict {
            mark.verdict = finding.verdict;
            self.schedule(&finding.node, Some(now));
        }
    }

    fn chore(&mut self, now: Now, name: String) {
        self.chores.pop_first();
        let Some(member) = self.members.get_mut(&name) else {
            return;
        };
        let mut alarm = Alarm::new(now);
        let ids = (self.role == Role::Cluster).then_some(&mut self.ids);
        let next = member.next_patch(now, &mut alarm, ids, &mut self.tickets);
        self.schedule(&name, alarm.next);
        self.out.extend(next.map(|(ticket, patch)| Action::Patch {
            ticket,
            node: name,
            patch,
        }));
    }

    fn schedule(&mut self, name: &str, due: Option<Duration>) {
        let Some(member) = self.members.get_mut(name) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut member.due, due) {
            self.chores.remove(&(old, name.to_owned()));
        }
        self.chores.extend(due.map(|due| (due, name.to_owned())));
    }
}
