//! One load balancer. Its pools share an ETag, so it has one request in flight at a time.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::decide::{Plan, Standing, allows, decide};
use super::pass::Pass;
use super::timing::Retry;
use super::{Action, Call, NodeRef, Note, Role, Ticket};
use crate::balancer::{AdminState, BalancerId, Fault, Kind, Pool, Provisioning};
use crate::config::LoadBalancer;

/// Reads keep the connection warm, and find a `Down` that someone else has overwritten.
const IDLE_READ: Duration = Duration::from_secs(30);
const MARKED_READ: Duration = Duration::from_secs(5);
const QUICK_READ: Duration = Duration::from_millis(250);
/// A PUT replaces the pool. If Azure were to ignore `If-Match`, an older copy could drop a member.
const WRITABLE_FOR: Duration = Duration::from_millis(500);
/// How long someone else's operation is waited for before a write is tried anyway.
const YIELD_FOR: Duration = Duration::from_secs(2);
/// After this many accepted writes that did not hold, Azure is taken to be ignoring them.
const STRIKES: u32 = 3;

pub struct Balancer {
    id: BalancerId,
    snapshot: Option<Snapshot>,
    states: BTreeMap<String, PoolState>,
    /// With the pool's name, if it is a write.
    in_flight: Option<(Ticket, Option<String>)>,
    retry: Retry,
}

struct Snapshot {
    pools: Vec<Arc<Pool>>,
    ticket: Ticket,
    received: Duration,
    /// A write has been sent since.
    outdated: bool,
}

#[derive(Default)]
struct PoolState {
    retry: Retry,
    last_write: Ticket,
    /// What the last write set, until it has been read back or has failed.
    unconfirmed: Option<Vec<(NodeRef, AdminState)>>,
    strikes: u32,
    updating_since: Option<Duration>,
}

impl Balancer {
    pub fn new(id: BalancerId) -> Self {
        Self {
            id,
            snapshot: None,
            states: BTreeMap::new(),
            in_flight: None,
            retry: Retry::default(),
        }
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        matches!(self.in_flight, Some((sent, _)) if sent == ticket)
    }

    pub fn pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.snapshot.iter().flat_map(|snapshot| &snapshot.pools)
    }

    pub fn retries(&mut self) -> impl Iterator<Item = &mut Retry> {
        (self.states.values_mut().map(|state| &mut state.retry)).chain([&mut self.retry])
    }

    pub fn refusals(&self) -> usize {
        let retries = self.states.values().map(|state| &state.retry);
        let refused = retries.chain([&self.retry]).filter(|r| r.was_refused());
        let untraced = self.pools().filter_map(|pool| pool.untraced.as_ref());
        refused.count() + untraced.filter(|f| f.kind == Kind::Refused).count()
    }

    pub fn read(
        &mut self,
        now: Duration,
        result: Result<Vec<Pool>, Fault>,
        settings: &LoadBalancer,
        out: &mut Vec<Action>,
    ) {
        let Some((ticket, _)) = self.in_flight.take() else {
            return;
        };
        let name = &self.id.name;
        let mut problem = |fault: &Fault| {
            let message = format!("cannot read load balancer {name}: {fault}");
            out.push(Action::Note(Note::Problem(message)));
        };
        let mut pools = match result {
            Ok(pools) => pools,
            Err(fault) if fault.kind == Kind::Gone => Vec::new(),
            Err(fault) => {
                if self.retry.fail(now, ticket, &fault) {
                    problem(&fault);
                }
                return;
            }
        };
        pools.retain(|pool| pool.has_rules && allows(settings, name, Some(&pool.name)));
        if self.pools().all(|pool| pool.untraced.is_none()) {
            pools.iter().find_map(|p| p.untraced.as_ref()).map(problem);
        }
        let mut old = std::mem::take(&mut self.states);
        for pool in &pools {
            let mut state = old.remove(&pool.name).unwrap_or_default();
            let updating = pool.provisioning == Provisioning::Updating;
            state.updating_since = updating.then(|| state.updating_since.unwrap_or(now));
            self.states.insert(pool.name.clone(), state);
        }
        self.retry = Retry::default();
        self.snapshot = Some(Snapshot {
            pools: pools.into_iter().map(Arc::new).collect(),
            ticket,
            received: now,
            outdated: false,
        });
    }

    pub fn written(&mut self, now: Duration, result: Result<(), Fault>, out: &mut Vec<Action>) {
        let (Some((ticket, Some(pool))), Err(fault)) = (self.in_flight.take(), result) else {
            return;
        };
        if matches!(fault.kind, Kind::Throttled(_)) {
            self.retry.fail(now, ticket, &fault);
        }
        if let Some(state) = self.states.get_mut(&pool) {
            state.fail(now, &format!("{}/{pool}", self.id.name), &fault, out);
        }
    }

    /// Adds this load balancer's say to each marked node's tally, and sends its next request.
    pub fn step(&mut self, pass: &mut Pass) {
        let pools: Vec<_> = self.pools().cloned().collect();
        let names: Vec<_> = pools.iter().map(|pool| pool.name.as_str()).collect();
        let plan = |pool: &Arc<Pool>| decide(pass.world, pool, &names, pass.alarm);
        let plans: Vec<_> = pools.iter().map(plan).collect();
        let planned: Vec<_> = pools.iter().zip(&plans).collect();
        if self.snapshot.as_ref().is_some_and(|s| !s.outdated) {
            for (pool, plan) in &planned {
                let label = format!("{}/{}", self.id.name, pool.name);
                let state = self.states.entry(pool.name.clone()).or_default();
                state.confirm(pool, plan, &label, pass);
            }
        }
        self.tally(&planned, pass);
        if self.in_flight.is_none() && pass.alarm.reached(self.retry.until()) {
            self.send(&planned, pass);
        }
    }

    fn tally(&self, planned: &[(&Arc<Pool>, &Plan)], pass: &mut Pass) {
        let subject = format!("load balancer {}", self.id.name);
        let is_fresh = |after| self.snapshot.as_ref().is_some_and(|s| s.ticket > after);
        let outdated = self.snapshot.as_ref().is_some_and(|s| s.outdated);
        let mut present = HashSet::new();
        for (pool, plan) in planned {
            let label = format!("{}/{}", self.id.name, pool.name);
            for (member, standing) in &plan.marked {
                let Some(tally) = pass.tallies.get_mut(member.node.name.as_str()) else {
                    continue;
                };
                present.insert(&member.node.name);
                match standing {
                    _ if !is_fresh(tally.after) => tally.depend_on(&self.retry, &subject),
                    Standing::Down if pool.provisioning == Provisioning::Succeeded => {
                        tally.down.push(label.clone());
                    }
                    Standing::Spared(why) if !outdated => tally.spared = Some(why.clone()),
                    _ => {
                        tally.depend_on(&self.retry, &subject);
                        if let Some(state) = self.states.get(&pool.name) {
                            tally.depend_on(&state.retry, &format_args!("pool {label}"));
                        }
                    }
                }
            }
            if let Some(fault) = &pool.untraced {
                pass.doubt_untraced(plan, fault, &label, is_fresh);
            }
        }
        for tally in pass.tallies.values_mut() {
            if is_fresh(tally.after) || present.contains(&tally.member.node.name) {
                continue;
            }
            match self.snapshot {
                None if tally.member.group.as_ref() == Some(&self.id.group) => {
                    tally.depend_on(&self.retry, &subject);
                }
                _ => tally.give_a_moment(&self.retry, pass.alarm),
            }
        }
    }

    fn send(&mut self, planned: &[(&Arc<Pool>, &Plan)], pass: &mut Pass) {
        let Some(snapshot) = self.snapshot.as_ref().filter(|s| !s.outdated) else {
            return self.send_read(pass);
        };
        if !pass.alarm.reached(pass.gather_until) {
            return;
        }
        let age = pass.alarm.now().saturating_sub(snapshot.received);
        let (received, predates_mark) = (snapshot.received, snapshot.ticket < pass.latest_mark);
        let due = planned.iter().filter_map(|&(pool, plan)| {
            let state = self.states.get(&pool.name)?;
            let takes_down = plan.changes.iter().any(|c| c.state == AdminState::Down);
            // Pools take turns, but one that a node is waiting for goes before one that only restores.
            (pass.leading && state.is_due(pool, plan, pass)).then_some((
                (!takes_down, state.last_write),
                pool,
                plan,
            ))
        });
        match due.min_by_key(|(turn, ..)| *turn) {
            Some((_, pool, plan)) if age <= WRITABLE_FOR => self.send_write(pool, plan, pass),
            Some(_) => self.send_read(pass),
            None if pass.leading && predates_mark => self.send_read(pass),
            None => {
                let interval =
                    |&(pool, plan): &(&Arc<Pool>, &Plan)| match &self.states.get(&pool.name) {
                        Some(state) if pass.leading => state.read_interval(pool, plan, pass),
                        _ => IDLE_READ,
                    };
                let interval = planned.iter().map(interval).min().unwrap_or(IDLE_READ);
                if pass.alarm.reached(received + interval) {
                    self.send_read(pass);
                }
            }
        }
    }

    fn send_read(&mut self, pass: &mut Pass) {
        let ticket = pass.call(Call::Read {
            balancer: self.id.clone(),
            leisurely: pass.tallies.values().all(|t| !t.member.is_waiting()),
        });
        self.in_flight = Some((ticket, None));
    }

    fn send_write(&mut self, pool: &Arc<Pool>, plan: &Plan, pass: &mut Pass) {
        let ticket = pass.call(Call::Write {
            balancer: self.id.clone(),
            pool: pool.clone(),
            changes: plan.changes.iter().map(|c| (c.index, c.state)).collect(),
        });
        self.in_flight = Some((ticket, Some(pool.name.clone())));
        let state = self.states.entry(pool.name.clone()).or_default();
        let set = plan
            .changes
            .iter()
            .map(|c| ((&c.member.node).into(), c.state));
        state.unconfirmed = Some(set.collect());
        state.last_write = ticket;
        state.updating_since = None;
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.outdated = true;
        }
    }
}

impl PoolState {
    fn fail(&mut self, now: Duration, label: &str, fault: &Fault, out: &mut Vec<Action>) {
        let written = self.unconfirmed.take().unwrap_or_default();
        if !self.retry.fail(now, self.last_write, fault) {
            return;
        }
        let message = format!("cannot write pool {label}: {fault}");
        // A marked node hears of it through its tally.
        for (node, _) in written.into_iter().filter(|(_, s)| *s == AdminState::None) {
            let message = message.clone();
            out.push(Action::Note(Note::Setback { node, message }));
        }
        out.push(Action::Note(Note::Problem(message)));
    }

    /// Checks the last accepted write against a pool that was read after it.
    fn confirm(&mut self, pool: &Pool, plan: &Plan, label: &str, pass: &mut Pass) {
        if pool.provisioning == Provisioning::Updating {
            return;
        }
        let succeeded = pool.provisioning == Provisioning::Succeeded;
        if let Some(written) = &self.unconfirmed {
            let owed = plan.changes.iter().map(|c| (&c.member.node.name, c.state));
            let owed: HashSet<_> = owed.collect();
            if !succeeded
                || written
                    .iter()
                    .any(|(n, state)| owed.contains(&(&n.name, *state)))
            {
                self.strikes = self.strikes.saturating_add(1);
                let fault = match self.strikes {
                    ..STRIKES => Fault::new(Kind::Busy, "the write did not hold"),
                    _ => Fault::new(
                        Kind::Refused,
                        "Azure accepts the write, but adminState does not take effect; \
                         if the pool is NIC-based, switch to IP-based pools",
                    ),
                };
                return self.fail(pass.alarm.now(), label, &fault, pass.out);
            }
        } else if !succeeded || !plan.changes.is_empty() {
            return;
        }
        (self.retry, self.strikes) = Default::default();
        for (node, state) in self.unconfirmed.take().unwrap_or_default() {
            if state == AdminState::None {
                let pool = label.into();
                pass.out.push(Action::Note(Note::Restored { node, pool }));
            }
        }
    }

    fn is_due(&self, pool: &Pool, plan: &Plan, pass: &mut Pass) -> bool {
        // A failed pool shows what was asked for, not what is in force. Only a write mends it.
        // It may be an earlier leader's restore that failed. Plain VMs are too many to all try.
        let is_its_keeper = plan.is_ours && pass.world.role == Role::Cluster;
        let in_doubt = pool.provisioning == Provisioning::Failed
            && (is_its_keeper
                || self.retry.is_failing()
                || (plan.marked.iter()).any(|(_, standing)| matches!(standing, Standing::Down)));
        let yielded = self.updating_since.map(|since| since + YIELD_FOR);
        (in_doubt || !plan.changes.is_empty())
            && (pass.alarm).reached(self.retry.until().max(yielded.unwrap_or_default()))
    }

    fn read_interval(&self, pool: &Pool, plan: &Plan, pass: &Pass) -> Duration {
        let involved = !plan.marked.is_empty() || !plan.changes.is_empty();
        let untraced = (pool.untraced.as_ref()).filter(|_| !pass.tallies.is_empty());
        match (self.updating_since, untraced.map(|fault| fault.kind)) {
            (Some(since), _) if involved || self.unconfirmed.is_some() => {
                (pass.alarm.now().saturating_sub(since) / 10).clamp(QUICK_READ, MARKED_READ)
            }
            (_, Some(Kind::Throttled(wait))) => wait.clamp(QUICK_READ, IDLE_READ),
            (_, Some(Kind::Unavailable | Kind::Busy)) => QUICK_READ * 4,
            _ if involved => MARKED_READ,
            _ => IDLE_READ,
        }
    }
}
