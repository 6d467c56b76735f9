//! One look at every load balancer: which exist, what each needs, and what that means for each ack.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use super::balancer::Balancer;
use super::decide::{Plan, World, allows};
use super::member::Verdict;
use super::tally::Tally;
use super::timing::{Alarm, Retry};
use super::{Action, Call, Note, Reply, Ticket};
use crate::balancer::{BalancerId, Fault, Group, Kind, Scope};
use crate::config::LoadBalancer;

const IDLE_LIST: Duration = Duration::from_secs(60);
/// A wave of marks shares its lists.
const LIST_GAP: Duration = Duration::from_millis(500);
/// A Node chooses its own `providerID`, so the number of groups needs a bound.
const MAX_GROUPS: usize = 32;
/// Marks that follow each other this closely share a write, if that holds up none for longer than
/// `GATHER_LIMIT`.
const GATHER_QUIET: Duration = Duration::from_millis(100);
const GATHER_LIMIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Azure {
    groups: BTreeMap<Group, Listing>,
    scopes: BTreeSet<Scope>,
    latest_mark: Ticket,
    /// When this replica began to lead.
    term: (Ticket, Duration),
    /// The start and the end of the wait for more marks.
    gather: Option<(Duration, Duration)>,
}

#[derive(Default)]
struct Listing {
    balancers: BTreeMap<String, Balancer>,
    listed: Option<(Ticket, Duration)>,
    in_flight: Option<Ticket>,
    retry: Retry,
}

pub struct Pass<'p, 'w> {
    pub world: &'p World<'w>,
    pub alarm: &'p mut Alarm,
    pub tallies: BTreeMap<&'w str, Tally<'w>>,
    pub out: &'p mut Vec<Action>,
    pub leading: bool,
    pub latest_mark: Ticket,
    pub gather_until: Duration,
    tickets: &'p mut Ticket,
}

/// What a pass found for one marked node.
pub struct Finding {
    pub node: String,
    pub verdict: Option<Verdict>,
    pub trouble: Option<String>,
}

impl Azure {
    pub fn marked(&mut self, now: Duration, ticket: Ticket) {
        self.gather = match self.gather {
            Some((start, until)) if now < until => {
                Some((start, (now + GATHER_QUIET).min(start + GATHER_LIMIT)))
            }
            // A steady trickle of marks must leave time to write.
            Some((_, until)) if now < until + GATHER_QUIET => self.gather,
            _ => Some((now, now + GATHER_QUIET)),
        };
        self.look_again(ticket);
    }

    /// Nothing that was read as a follower proves anything: the old leader may have been writing.
    pub fn took_the_lead(&mut self, now: Duration, ticket: Ticket) {
        self.term = (ticket, now);
        self.look_again(ticket);
    }

    fn look_again(&mut self, ticket: Ticket) {
        self.latest_mark = ticket;
        for listing in self.groups.values_mut() {
            let retries = listing.balancers.values_mut().flat_map(Balancer::retries);
            retries.chain([&mut listing.retry]).for_each(Retry::hurry);
        }
    }

    pub fn refusals(&self) -> usize {
        let of = |listing: &Listing| {
            let balancers = listing.balancers.values().map(Balancer::refusals);
            balancers.sum::<usize>() + usize::from(listing.retry.was_refused())
        };
        self.groups.values().map(of).sum()
    }

    /// A reply that nothing is waiting for is dropped.
    pub fn receive(
        &mut self,
        now: Duration,
        (ticket, reply): (Ticket, Reply),
        settings: &LoadBalancer,
        out: &mut Vec<Action>,
    ) {
        let mut groups = self.groups.iter_mut();
        if let Reply::Listed(result) = reply {
            if let Some((group, listing)) = groups.find(|(_, l)| l.in_flight == Some(ticket)) {
                listing.receive(now, group, result, settings, out);
            }
            return;
        }
        let mut balancers = groups.flat_map(|(_, listing)| listing.balancers.values_mut());
        match (balancers.find(|balancer| balancer.awaits(ticket)), reply) {
            (Some(balancer), Reply::Read(result)) => balancer.read(now, result, settings, out),
            (Some(balancer), Reply::Written(result)) => balancer.written(now, result, out),
            _ => {}
        }
    }

    pub fn pass(
        &mut self,
        world: &World,
        leading: bool,
        alarm: &mut Alarm,
        tickets: &mut Ticket,
        out: &mut Vec<Action>,
    ) -> Vec<Finding> {
        self.choose_groups(world);
        let tallies = world.members.iter().filter_map(|(name, member)| {
            let mark = member.mark.as_ref().filter(|_| leading)?;
            let (after, since) = (mark.ticket.max(self.term.0), mark.since.max(self.term.1));
            Some((name.as_str(), Tally::new(member, after, since)))
        });
        let mut pass = Pass {
            tallies: tallies.collect(),
            latest_mark: self.latest_mark,
            gather_until: self.gather.unwrap_or_default().1,
            world,
            alarm,
            out,
            leading,
            tickets,
        };
        for (group, listing) in &mut self.groups {
            listing.step(group, &mut pass);
        }
        let scopes = self.scopes();
        if scopes != self.scopes {
            pass.out.push(Action::CheckRights(scopes.clone()));
            self.scopes = scopes;
        }
        let finding = |(node, tally): (&str, Tally)| Finding {
            node: node.into(),
            verdict: tally.verdict(),
            trouble: tally.trouble,
        };
        pass.tallies.into_iter().map(finding).collect()
    }

    fn choose_groups(&mut self, world: &World) {
        let mut sizes = BTreeMap::<&Group, usize>::new();
        for group in world.members.values().filter_map(|m| m.group.as_ref()) {
            *sizes.entry(group).or_default() += 1;
        }
        let mut groups: Vec<_> = sizes.into_iter().collect();
        groups.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
        let mut old = std::mem::take(&mut self.groups);
        for (group, _) in groups.into_iter().take(MAX_GROUPS) {
            (self.groups).insert(group.clone(), old.remove(group).unwrap_or_default());
        }
    }

    fn scopes(&self) -> BTreeSet<Scope> {
        let balancers = self.groups.values().flat_map(|l| l.balancers.values());
        let networks = (balancers.flat_map(Balancer::pools))
            .filter_map(|pool| pool.virtual_network.clone().map(Scope::VirtualNetwork));
        (self
            .groups
            .keys()
            .cloned()
            .map(Scope::Group)
            .chain(networks))
        .collect()
    }
}

impl Listing {
    fn receive(
        &mut self,
        now: Duration,
        group: &Group,
        result: Result<Vec<String>, Fault>,
        settings: &LoadBalancer,
        out: &mut Vec<Action>,
    ) {
        let ticket = self.in_flight.take().unwrap_or_default();
        let names = match result {
            Ok(names) => names,
            Err(mut fault) => {
                if fault.kind == Kind::Gone {
                    fault.kind = Kind::Refused;
                }
                if self.retry.fail(now, ticket, &fault) {
                    let message = format!("cannot list the load balancers of {group}: {fault}");
                    out.push(Action::Note(Note::Problem(message)));
                }
                return;
            }
        };
        let mut old = std::mem::take(&mut self.balancers);
        for name in names
            .into_iter()
            .filter(|name| allows(settings, name, None))
        {
            let (key, group) = (name.to_lowercase(), group.clone());
            let known = old.remove(&key);
            (self.balancers.entry(key)).or_insert_with(|| {
                known.unwrap_or_else(|| Balancer::new(BalancerId { group, name }))
            });
        }
        self.listed = Some((ticket, now));
        self.retry = Retry::default();
    }

    fn step(&mut self, group: &Group, pass: &mut Pass) {
        for tally in pass.tallies.values_mut() {
            match self.listed {
                Some((ticket, _)) if ticket > tally.after => {}
                // A group that cannot be listed fails its own nodes, and no others.
                None if tally.member.group.as_ref() == Some(group) => {
                    tally.depend_on(&self.retry, group);
                }
                _ => tally.give_a_moment(&self.retry, pass.alarm),
            }
        }
        let due = match self.listed {
            Some((ticket, at)) if pass.leading && ticket < pass.latest_mark => at + LIST_GAP,
            Some((_, at)) => at + IDLE_LIST,
            None => Duration::ZERO,
        };
        if self.in_flight.is_none() && pass.alarm.reached(due.max(self.retry.until())) {
            self.in_flight = Some(pass.call(Call::List(group.clone())));
        }
        for balancer in self.balancers.values_mut() {
            balancer.step(pass);
        }
    }
}

impl Pass<'_, '_> {
    pub fn call(&mut self, call: Call) -> Ticket {
        let ticket = self.tickets.advance();
        self.out.push(Action::Azure(ticket, call));
        ticket
    }

    /// An entry whose NIC could not be read may be any VM's that is not in a uniform scale set.
    pub fn doubt_untraced(
        &mut self,
        plan: &Plan,
        fault: &Fault,
        pool: &str,
        is_fresh: impl Fn(Ticket) -> bool,
    ) {
        let found: HashSet<_> = plan.marked.iter().map(|(m, _)| &m.node.name).collect();
        for tally in self.tallies.values_mut() {
            let vm = tally.member.vm.as_deref();
            let has_own_nic = vm.is_some_and(|vm| !vm.contains("/virtualmachinescalesets/"));
            if has_own_nic && !found.contains(&tally.member.node.name) {
                let message = Some(format!("cannot read a NIC of pool {pool}: {fault}"));
                tally.waiting = true;
                match fault.kind {
                    _ if !is_fresh(tally.after) => {}
                    Kind::Refused => tally.failed = message,
                    _ => tally.trouble = message,
                }
            }
        }
    }
}
