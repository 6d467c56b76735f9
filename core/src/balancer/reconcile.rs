//! The load balancer's reconciler: when a pass runs, and which resource groups it visits.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::ack::{AckDecision, Evidence};
use super::calls::{Output, Reply};
use super::ids::{Group, Scope};
use super::members::{Cluster, Member, Role, Services};
use super::pass::Pass;
use super::resource_group::ResourceGroup;
use crate::config::{self, LoadBalancerMode};
use crate::reconciler::Ticket;
use crate::time::{Alarm, Moment, Now};

/// A pass looks at every node, so a burst of changes shares one.
const PASS_GAP: Duration = Duration::from_millis(25);
/// A Node chooses its own `providerID`, so the number of groups needs a bound.
const MAX_GROUPS: usize = 32;
/// Marks that follow each other this closely share a write.
const BATCH_QUIET: Duration = Duration::from_millis(100);
/// Batching holds up no mark for longer than this.
const BATCH_LIMIT: Duration = Duration::from_secs(1);

/// Keeps the backend pools in line with the Nodes, and decides each marked node's ack.
pub struct Balancer {
    role: Role,
    settings: config::LoadBalancer,
    /// `None` until the Services have been listed.
    services: Option<Services>,
    azure: Azure,
    due: Option<Moment>,
    next_pass_allowed: Moment,
}

/// What is known about Azure under the current settings.
#[derive(Default)]
struct Azure {
    groups: BTreeMap<Group, ResourceGroup>,
    /// The scopes for which a check of the identity's rights was last requested.
    scopes: BTreeSet<Scope>,
    latest_mark: Ticket,
    /// The ticket and the time at which this replica began to lead.
    term_ticket: Ticket,
    term_start: Moment,
    batch: Option<Batch>,
}

/// A wait for more marks.
#[derive(Clone, Copy)]
struct Batch {
    start: Moment,
    until: Moment,
}

impl Balancer {
    pub fn new(role: Role, settings: config::LoadBalancer) -> Self {
        Self {
            role,
            settings,
            services: (role == Role::Standalone).then(Services::new),
            azure: Azure::default(),
            due: None,
            next_pass_allowed: Moment(0),
        }
    }

    pub fn settings(&self) -> &config::LoadBalancer {
        &self.settings
    }

    pub fn uses_azure(&self) -> bool {
        self.settings.mode == LoadBalancerMode::AdminState
    }

    /// Whether the Services are known, where the last backend's protection needs them.
    pub fn is_ready(&self) -> bool {
        self.services.is_some() || !self.uses_azure()
    }

    /// When `reconcile` should next be called.
    pub fn due(&self) -> Option<Moment> {
        self.due
    }

    /// The number of resource groups, load balancers and pools whose last call was refused.
    pub fn refusals(&self) -> usize {
        self.azure
            .groups
            .values()
            .map(ResourceGroup::refusals)
            .sum()
    }

    /// Asks for a pass, because something that it reads has changed.
    pub fn request_pass(&mut self, now: Moment) {
        let wanted = now.max(self.next_pass_allowed);
        self.due = Some(self.due.map_or(wanted, |due| due.min(wanted)));
    }

    /// Forgets all that was read under the old settings.
    pub fn set_settings(&mut self, now: Moment, settings: config::LoadBalancer) {
        self.settings = settings;
        self.azure = Azure::default();
        self.request_pass(now);
    }

    pub fn set_services(&mut self, now: Moment, services: Services) {
        self.services = Some(services);
        self.request_pass(now);
    }

    /// Updates one `Local` Service, or with `None` removes it.
    pub fn set_service(&mut self, now: Moment, name: String, nodes: Option<BTreeSet<String>>) {
        if let Some(services) = &mut self.services {
            match nodes {
                Some(nodes) => services.insert(name, nodes),
                None => services.remove(&name),
            };
        }
        self.request_pass(now);
    }

    pub fn node_marked(&mut self, now: Moment, ticket: Ticket) {
        let until = now + BATCH_QUIET;
        self.azure.batch = Some(match self.azure.batch {
            Some(batch) if now < batch.until => Batch {
                until: until.min(batch.start + BATCH_LIMIT),
                ..batch
            },
            // A steady trickle of marks must leave time to write.
            Some(batch) if now < batch.until + BATCH_QUIET => batch,
            _ => Batch { start: now, until },
        });
        self.azure.read_again(ticket);
    }

    /// Nothing that was read as a follower proves anything: the old leader may have been writing.
    pub fn start_leading(&mut self, now: Moment, ticket: Ticket) {
        self.azure.term_ticket = ticket;
        self.azure.term_start = now;
        self.azure.read_again(ticket);
        self.due = Some(now);
    }

    /// Takes Resource Manager's reply. A reply that nothing is waiting for is dropped.
    pub fn receive(&mut self, now: Moment, ticket: Ticket, reply: Reply, out: &mut Vec<Output>) {
        if let Some(group) = self.azure.groups.values_mut().find(|g| g.awaits(ticket)) {
            group.receive(now, ticket, reply, &self.settings, out);
        }
        self.request_pass(now);
    }

    /// Runs one pass. The calls to make go to `out`, and the decisions for the acks are returned.
    pub fn reconcile(
        &mut self,
        now: Now,
        members: &[Member],
        leading: bool,
        tickets: &mut Ticket,
        out: &mut Vec<Output>,
    ) -> Vec<AckDecision> {
        let mut alarm = Alarm::new(now.mono);
        let are_elsewhere =
            !members.is_empty() && members.iter().all(|member| member.node.is_on_another_cloud);
        let decisions = if !self.uses_azure() || are_elsewhere {
            let marked = members.iter().filter(|member| member.mark.is_some());
            marked
                .map(|member| AckDecision::skipped(member, self.settings.mode))
                .collect()
        } else if let Some(services) = &self.services {
            let cluster = Cluster::new(members, services, &self.settings, self.role);
            self.azure.pass(&cluster, leading, &mut alarm, tickets, out)
        } else {
            Vec::new()
        };
        self.next_pass_allowed = now.mono + PASS_GAP;
        self.due = alarm.wake().map(|due| due.max(self.next_pass_allowed));
        decisions
    }
}

impl Azure {
    fn read_again(&mut self, ticket: Ticket) {
        self.latest_mark = ticket;
        self.groups.values_mut().for_each(ResourceGroup::hurry);
    }

    fn pass(
        &mut self,
        cluster: &Cluster,
        leading: bool,
        alarm: &mut Alarm,
        tickets: &mut Ticket,
        out: &mut Vec<Output>,
    ) -> Vec<AckDecision> {
        self.choose_groups(cluster.members);
        let evidence = cluster.members.iter().filter_map(|member| {
            let mark = member.mark.filter(|_| leading)?;
            let after = mark.ticket.max(self.term_ticket);
            let since = mark.since.max(self.term_start);
            Some((
                member.node.name.as_str(),
                Evidence::new(member, after, since),
            ))
        });
        let mut pass = Pass {
            evidence: evidence.collect(),
            latest_mark: self.latest_mark,
            batch_until: self.batch.map_or(Moment(0), |batch| batch.until),
            cluster,
            alarm,
            out,
            leading,
            tickets,
        };
        for group in self.groups.values_mut() {
            group.reconcile(&mut pass);
        }
        let scopes: BTreeSet<_> = self
            .groups
            .values()
            .flat_map(ResourceGroup::scopes)
            .collect();
        if scopes != self.scopes {
            pass.out.push(Output::CheckRights(scopes.clone()));
            self.scopes = scopes;
        }
        pass.evidence
            .into_values()
            .map(Evidence::into_decision)
            .collect()
    }

    /// Follows the resource groups that have the most nodes.
    fn choose_groups(&mut self, members: &[Member]) {
        let mut sizes = BTreeMap::<&Group, usize>::new();
        for group in members.iter().filter_map(|member| member.group) {
            *sizes.entry(group).or_default() += 1;
        }
        let mut groups: Vec<_> = sizes.into_iter().collect();
        groups.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
        let mut old = std::mem::take(&mut self.groups);
        for (id, _) in groups.into_iter().take(MAX_GROUPS) {
            let group = old
                .remove(id)
                .unwrap_or_else(|| ResourceGroup::new(id.clone()));
            self.groups.insert(id.clone(), group);
        }
    }
}
