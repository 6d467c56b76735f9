//! Reads and writes one load balancer. Its pools share an ETag, so one request is in flight at a time.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::arm_error::{ArmError, ArmErrorKind};
use super::calls::{Call, Output};
use super::ids::BalancerId;
use super::pass::Pass;
use super::pool::{AdminState, Pool, Provisioning};
use super::pool_plan::{EntryState, PoolPlan};
use super::pool_writes::PoolWrites;
use super::retry::Retry;
use super::scope::allows;
use crate::config;
use crate::reconciler::Ticket;
use crate::text::printable;
use crate::time::Moment;

/// A PUT replaces the pool. If Azure were to ignore `If-Match`, an older copy could drop a member.
const WRITABLE_FOR: Duration = Duration::from_millis(500);

pub struct LoadBalancer {
    id: BalancerId,
    snapshot: Option<Snapshot>,
    /// The state of the writes to each pool of the snapshot, by pool name.
    writes: BTreeMap<String, PoolWrites>,
    in_flight: Option<Request>,
    retry: Retry,
    /// The failures to find out which VM a pool's NIC belongs to.
    nic_retry: Retry,
    /// The lower-case ids of the rules that have no health probe.
    rules_without_probe: Vec<String>,
}

struct Request {
    ticket: Ticket,
    /// The pool's name, if the request is a write.
    pool: Option<String>,
}

/// The pools as they were last read.
struct Snapshot {
    pools: Vec<Arc<Pool>>,
    ticket: Ticket,
    received: Moment,
    /// A write has been sent since.
    outdated: bool,
    /// The nodes that this write puts back. Their `Down` in the snapshot proves nothing any more.
    restoring: HashSet<String>,
}

impl LoadBalancer {
    pub fn new(id: BalancerId) -> Self {
        Self {
            id,
            snapshot: None,
            writes: BTreeMap::new(),
            in_flight: None,
            retry: Retry::default(),
            nic_retry: Retry::default(),
            rules_without_probe: Vec::new(),
        }
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.in_flight
            .as_ref()
            .is_some_and(|request| request.ticket == ticket)
    }

    pub fn pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.snapshot.iter().flat_map(|snapshot| &snapshot.pools)
    }

    pub fn set_rules_without_probe(&mut self, ids: Vec<String>) {
        self.rules_without_probe = ids;
    }

    /// Whether the last read succeeded.
    pub fn is_readable(&self) -> bool {
        self.snapshot.is_some() && !self.retry.is_failing()
    }

    /// Whether reads have just begun to get 404. Only a new list can show that it was deleted.
    pub fn may_be_deleted(&self) -> bool {
        let is_not_found = |error: &ArmError| error.kind == ArmErrorKind::NotFound;
        self.retry.error().is_some_and(is_not_found) && !self.retry.was_refused()
    }

    pub fn hurry(&mut self) {
        self.nic_retry.hurry();
        self.retry.hurry();
        for writes in self.writes.values_mut() {
            writes.retry.hurry();
        }
    }

    pub fn refusals(&self) -> usize {
        let retries = self.writes.values().map(|writes| &writes.retry);
        retries
            .chain([&self.retry, &self.nic_retry])
            .filter(|retry| retry.was_refused())
            .count()
    }

    /// Takes the reply to the read in flight.
    pub fn read(
        &mut self,
        now: Moment,
        result: Result<Vec<Pool>, ArmError>,
        settings: &config::LoadBalancer,
        out: &mut Vec<Output>,
    ) {
        let Some(Request { ticket, .. }) = self.in_flight.take() else {
            return;
        };
        let name = &self.id.name;
        let problem = |error: &ArmError| {
            Output::problem(format!("cannot read load balancer {name}: {error}"))
        };
        let mut pools = match result {
            Ok(pools) => pools,

            Err(error) => {
                if self.retry.fail(now, ticket, &error) {
                    out.push(problem(&error));
                }
                return;
            }
        };
        pools.retain(|pool| pool.has_rules && allows(settings, name, Some(&pool.name)));
        match pools.iter().find_map(|pool| pool.untraced.as_ref()) {
            Some(error) => {
                if self.nic_retry.fail(now, ticket, error) {
                    out.push(problem(error));
                }
            }
            None => self.nic_retry = Retry::default(),
        }
        let mut old = std::mem::take(&mut self.writes);
        for pool in &pools {
            let new = || PoolWrites::new(format!("{name}/{}", pool.name));
            let mut writes = old.remove(&pool.name).unwrap_or_else(new);
            writes.read(now, pool);
            self.writes.insert(pool.name.clone(), writes);
        }
        self.retry = Retry::default();
        self.snapshot = Some(Snapshot {
            pools: pools.into_iter().map(Arc::new).collect(),
            ticket,
            received: now,
            outdated: false,
            restoring: HashSet::new(),
        });
    }

    /// Takes the reply to the write in flight. A success proves nothing until it is read back.
    pub fn written(&mut self, now: Moment, result: Result<(), ArmError>, out: &mut Vec<Output>) {
        let (Some(request), Err(error)) = (self.in_flight.take(), result) else {
            return;
        };
        if matches!(error.kind, ArmErrorKind::Throttled(_)) {
            self.retry.fail(now, request.ticket, &error);
        }
        if let Some(writes) = request.pool.and_then(|pool| self.writes.get_mut(&pool)) {
            writes.failed(now, &error, out);
        }
    }

    /// Adds what this load balancer shows to each marked node's evidence, and sends its next request.
    pub fn reconcile(&mut self, pass: &mut Pass) {
        let pools: Vec<_> = self.pools().cloned().collect();
        let names: Vec<_> = pools.iter().map(|pool| pool.name.as_str()).collect();
        let plans: Vec<_> = pools
            .iter()
            .map(|pool| PoolPlan::new(pass.cluster, pool, &names, pass.alarm))
            .collect();
        if self.current().is_some() {
            for plan in &plans {
                if let Some(writes) = self.writes.get_mut(&plan.pool.name) {
                    writes.confirm(pass.alarm.now(), plan, pass.out);
                }
            }
        }
        self.add_evidence(&plans, pass);
        if self.in_flight.is_none() && pass.alarm.reached(self.retry.until()) {
            self.send_next(&plans, pass);
        }
    }

    /// The snapshot, unless a write has been sent since it was read.
    fn current(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref().filter(|snapshot| !snapshot.outdated)
    }

    fn was_read_after(&self, ticket: Ticket) -> bool {
        self.snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.ticket > ticket)
    }

    /// Whether what the snapshot shows for a node in this pool is what the traffic does.
    fn is_in_force(&self, pool: &Pool, node: &str) -> bool {
        let is_being_restored = self.snapshot.iter().any(|s| s.restoring.contains(node));
        pool.provisioning == Provisioning::Succeeded && !is_being_restored
    }

    fn add_evidence(&self, plans: &[PoolPlan], pass: &mut Pass) {
        let subject = format!("load balancer {}", self.id.name);
        let mut present = HashSet::new();
        for plan in plans {
            let Some(writes) = self.writes.get(&plan.pool.name) else {
                continue;
            };
            for (member, state) in &plan.marked {
                let Some(evidence) = pass.evidence.get_mut(member.node.name.as_str()) else {
                    continue;
                };
                present.insert(&member.node.name);
                match state {
                    _ if !self.was_read_after(evidence.after) => {
                        evidence.wait_for(&self.retry, &subject)
                    }
                    EntryState::Down if self.is_in_force(plan.pool, &member.node.name) => {
                        evidence.down_in.push(writes.label.clone());
                        evidence
                            .rules_without_probe
                            .extend(self.unprobed_rules(plan.pool));
                    }
                    EntryState::LastBackend { of } if self.current().is_some() => {
                        evidence.last_backend_of = Some(of.clone());
                    }
                    _ => {
                        evidence.wait_for(&self.retry, &subject);
                        evidence.wait_for(&writes.retry, &format_args!("pool {}", writes.label));
                    }
                }
            }
            if plan.pool.untraced.is_some() {
                self.wait_for_nics(plan, &writes.label, pass);
            }
        }
        for evidence in pass.evidence.values_mut() {
            if self.was_read_after(evidence.after) || present.contains(&evidence.member.node.name) {
                continue;
            }
            if self.snapshot.is_none() && evidence.member.group == Some(&self.id.group) {
                evidence.wait_for(&self.retry, &subject);
            } else {
                evidence.wait_briefly_for(&self.retry, pass.alarm);
            }
        }
    }

    /// The pool's rules that have no health probe, as `balancer/rule`.
    fn unprobed_rules(&self, pool: &Pool) -> impl Iterator<Item = String> {
        pool.rules
            .iter()
            .filter(|id| self.rules_without_probe.contains(id))
            .filter_map(|id| id.rsplit('/').next())
            .map(|rule| format!("{}/{}", self.id.name, printable(rule)))
    }

    /// An entry whose NIC could not be read may belong to any VM outside a uniform scale set.
    fn wait_for_nics(&self, plan: &PoolPlan, pool: &str, pass: &mut Pass) {
        let found: HashSet<_> = plan.marked.iter().map(|(m, _)| &m.node.name).collect();
        for evidence in pass.evidence.values_mut() {
            let member = evidence.member;
            let has_own_nic = member
                .vm
                .is_some_and(|vm| !vm.contains("/virtualmachinescalesets/"));
            if has_own_nic && !found.contains(&member.node.name) {
                let subject = format_args!("cannot read a NIC of pool {pool}");
                evidence.wait_for(&self.nic_retry, &subject);
            }
        }
    }

    fn send_next(&mut self, plans: &[PoolPlan], pass: &mut Pass) {
        let Some(&Snapshot {
            ticket, received, ..
        }) = self.current()
        else {
            return self.send_read(pass);
        };
        if !pass.alarm.reached(pass.batch_until) {
            return;
        }
        let is_writable = pass.alarm.now().since(received) <= WRITABLE_FOR;
        match self.next_to_write(plans, pass) {
            Some(plan) if is_writable => self.send_write(plan, pass),
            Some(_) => self.send_read(pass),
            None => {
                let predates_mark = pass.leading && ticket < pass.latest_mark;
                let interval = self.read_interval(plans, pass);
                let needs_nics = self.nic_retry.is_failing() && !pass.evidence.is_empty();
                if predates_mark
                    || (needs_nics && pass.alarm.reached(self.nic_retry.until()))
                    || pass.alarm.reached(received + interval)
                {
                    self.send_read(pass);
                }
            }
        }
    }

    /// Pools take turns, but one that a node is waiting for goes before one that only restores.
    fn next_to_write<'p, 'c>(
        &self,
        plans: &'p [PoolPlan<'c>],
        pass: &mut Pass,
    ) -> Option<&'p PoolPlan<'c>> {
        let due = plans.iter().filter_map(|plan| {
            let writes = self.writes.get(&plan.pool.name)?;
            let only_restores = plan.changes.iter().all(|c| c.state == AdminState::None);
            let turn = (only_restores, writes.last_write);
            (pass.leading && writes.is_due(plan, pass)).then_some((turn, plan))
        });
        due.min_by_key(|(turn, _)| *turn).map(|(_, plan)| plan)
    }

    fn read_interval(&self, plans: &[PoolPlan], pass: &Pass) -> Duration {
        let intervals = plans.iter().filter_map(|plan| {
            Some(self.writes.get(&plan.pool.name)?.read_interval(
                pass.alarm.now(),
                plan,
                pass.cluster.role,
            ))
        });
        intervals
            .min()
            .filter(|_| pass.leading)
            .unwrap_or(pass.cluster.role.idle_read())
    }

    fn send_read(&mut self, pass: &mut Pass) {
        let ticket = pass.call(Call::Read {
            balancer: self.id.clone(),
            leisurely: pass.evidence.values().all(|e| !e.member.awaits_ack),
        });
        self.in_flight = Some(Request { ticket, pool: None });
    }

    fn send_write(&mut self, plan: &PoolPlan, pass: &mut Pass) {
        let name = &plan.pool.name;
        let ticket = pass.call(Call::Write {
            balancer: self.id.clone(),
            pool: plan.pool.clone(),
            changes: plan.changes.iter().map(|c| (c.index, c.state)).collect(),
        });
        self.in_flight = Some(Request {
            ticket,
            pool: Some(name.clone()),
        });
        if let Some(writes) = self.writes.get_mut(name) {
            writes.sent(ticket, plan);
        }
        if let Some(snapshot) = &mut self.snapshot {
            snapshot.outdated = true;
            let restores = plan.changes.iter().filter(|c| c.state == AdminState::None);
            snapshot.restoring = restores.map(|c| c.member.node.name.clone()).collect();
        }
    }
}
