//! The writes to one pool: when one is due, and whether the last one took effect.

use std::collections::HashSet;
use std::time::Duration;

use super::arm_error::{ArmError, ArmErrorKind, NIC_POOL_CHOICES};
use super::calls::Output;
use super::members::Role;
use super::pass::Pass;
use super::pool::{AdminState, Pool, Provisioning};
use super::pool_plan::{EntryState, PoolPlan};
use super::retry::Retry;
use crate::reconciler::{NodeRef, Observation, Ticket};
use crate::time::Moment;

const MARKED_READ: Duration = Duration::from_secs(5);
/// The cloud provider rewrites a pool when Nodes change, as they do in a drain, and may undo a `Down`.
/// So the pool is read this often for the first minutes of a mark.
const WATCHFUL_READ: Duration = Duration::from_secs(1);
const WATCHFUL_FOR: Duration = Duration::from_mins(3);
const QUICK_READ: Duration = Duration::from_millis(250);
/// How long someone else's operation is waited for before a write is tried anyway.
const YIELD_FOR: Duration = Duration::from_secs(2);
/// After this many accepted writes that had no effect, Azure is taken to be ignoring them.
const MAX_INEFFECTIVE: u32 = 3;

#[derive(Default)]
pub struct PoolWrites {
    /// `balancer/pool`, for messages.
    pub label: String,
    pub retry: Retry,
    pub last_write: Ticket,
    /// What the last write set, until it has been read back or has failed.
    unconfirmed: Option<Vec<(NodeRef, AdminState)>>,
    ineffective: u32,
    updating_since: Option<Moment>,
}

impl PoolWrites {
    pub fn new(label: String) -> Self {
        Self {
            label,
            ..Self::default()
        }
    }

    /// Notes whether a pool that has just been read has an operation under way.
    pub fn read(&mut self, now: Moment, pool: &Pool) {
        let is_updating = pool.provisioning == Provisioning::Updating;
        self.updating_since = is_updating.then(|| self.updating_since.unwrap_or(now));
    }

    pub fn sent(&mut self, ticket: Ticket, plan: &PoolPlan) {
        let set = plan
            .changes
            .iter()
            .map(|change| (change.member.node.into(), change.state));
        self.unconfirmed = Some(set.collect());
        self.last_write = ticket;
        self.updating_since = None;
    }

    pub fn failed(&mut self, now: Moment, error: &ArmError, out: &mut Vec<Output>) {
        let written = self.unconfirmed.take().unwrap_or_default();
        if !self.retry.fail(now, self.last_write, error) {
            return;
        }
        let message = format!("cannot write pool {}: {error}", self.label);
        // A node that is going `Down` gets its Event by way of its ack's evidence.
        for (node, _) in written
            .into_iter()
            .filter(|(_, state)| *state == AdminState::None)
        {
            let message = message.clone();
            out.push(Output::Observe(Observation::Retrying { node, message }));
        }
        out.push(Output::problem(message));
    }

    /// Checks the last accepted write against the plan for a pool that was read after it.
    pub fn confirm(&mut self, now: Moment, plan: &PoolPlan, out: &mut Vec<Output>) {
        if plan.pool.provisioning == Provisioning::Updating {
            return;
        }
        let succeeded = plan.pool.provisioning == Provisioning::Succeeded;
        if let Some(written) = &self.unconfirmed {
            let needed: HashSet<_> = plan
                .changes
                .iter()
                .map(|c| (&c.member.node.name, c.state))
                .collect();
            let is_needed_again = written
                .iter()
                .any(|(node, state)| needed.contains(&(&node.name, *state)));
            if !succeeded || is_needed_again {
                return self.had_no_effect(now, out);
            }
        } else if !succeeded || !plan.changes.is_empty() {
            return;
        }
        self.retry = Retry::default();
        self.ineffective = 0;
        for (node, state) in self.unconfirmed.take().unwrap_or_default() {
            if state == AdminState::None {
                let pool = self.label.clone();
                out.push(Output::Observe(Observation::Restored { node, pool }));
            }
        }
    }

    fn had_no_effect(&mut self, now: Moment, out: &mut Vec<Output>) {
        self.ineffective = self.ineffective.saturating_add(1);
        let error = if self.ineffective < MAX_INEFFECTIVE {
            ArmError::new(ArmErrorKind::Busy, "the write did not hold")
        } else {
            ArmError::new(
                ArmErrorKind::Refused,
                format!(
                    "Azure accepts the write, but adminState does not take effect, as may be so for a NIC-based pool. {NIC_POOL_CHOICES}"
                ),
            )
        };
        self.failed(now, &error, out);
    }

    /// Whether the pool needs a write, and may have one now.
    pub fn is_due(&self, plan: &PoolPlan, pass: &mut Pass) -> bool {
        // A failed pool shows what was asked for, not what is in force, and only a write mends it.
        // The failure may be an earlier leader's, so a controller repairs any pool of its Nodes.
        // Plain VMs are too many to all try, so each repairs only a pool that it depends on.
        let needs_repair = plan.pool.provisioning == Provisioning::Failed
            && ((plan.is_ours && pass.cluster.role == Role::Cluster)
                || self.retry.is_failing()
                || plan
                    .marked
                    .iter()
                    .any(|(_, state)| *state == EntryState::Down));
        let yield_until = self
            .updating_since
            .map_or(Moment(0), |since| since + YIELD_FOR);
        (needs_repair || !plan.changes.is_empty())
            && pass.alarm.reached(self.retry.until().max(yield_until))
    }

    /// How often the leader reads the pool while no write is due.
    pub fn read_interval(&self, now: Moment, plan: &PoolPlan, role: Role) -> Duration {
        let mut marks = plan.marked.iter().filter_map(|(member, _)| member.mark);
        let is_fresh = role == Role::Cluster && marks.any(|mark| now < mark.since + WATCHFUL_FOR);
        let is_involved = !plan.marked.is_empty() || !plan.changes.is_empty();
        match self.updating_since {
            Some(since) if is_involved || self.unconfirmed.is_some() => {
                Duration::from_millis(now.ms_since(since).div_ceil(10))
                    .clamp(QUICK_READ, MARKED_READ)
            }
            _ if is_fresh => WATCHFUL_READ,
            _ if is_involved => MARKED_READ,
            _ => role.idle_read(),
        }
    }
}
