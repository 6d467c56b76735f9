//! Adds up what each pool says about one marked node.

use std::time::Duration;

use super::Ticket;
use super::member::{Member, Verdict};
use super::timing::{Alarm, Retry};
use crate::protocol::AckResult;
use crate::text::clip;

/// How long an ack waits to learn whether the node has just joined a pool that it was not in.
const SETTLE: Duration = Duration::from_secs(1);

pub struct Tally<'a> {
    pub member: &'a Member,
    /// Only what was asked after this counts.
    pub after: Ticket,
    pub since: Duration,
    pub down: Vec<String>,
    pub spared: Option<String>,
    pub failed: Option<String>,
    pub waiting: bool,
    /// What keeps it waiting, if that is a fault.
    pub trouble: Option<String>,
}

impl<'a> Tally<'a> {
    pub fn new(member: &'a Member, after: Ticket, since: Duration) -> Self {
        Self {
            member,
            after,
            since,
            down: Vec::new(),
            spared: None,
            failed: None,
            waiting: false,
            trouble: None,
        }
    }

    /// The node needs a call about `subject` that has not succeeded yet.
    pub fn depend_on(&mut self, retry: &Retry, subject: &dyn std::fmt::Display) {
        self.waiting = true;
        if let Some(fault) = retry.refused_since(self.after) {
            self.failed = Some(format!("{subject}: {fault}"));
        } else if let Some(fault) = retry.trouble().filter(|_| !retry.was_refused()) {
            self.trouble = Some(format!("{subject}: {fault}"));
        }
    }

    /// The call probably does not concern the node, so it gets a moment, and none if it is failing.
    pub fn give_a_moment(&mut self, retry: &Retry, alarm: &mut Alarm) {
        self.waiting |= !retry.is_failing() && !alarm.reached(self.since + SETTLE);
    }

    pub fn verdict(&self) -> Option<Verdict> {
        let (result, message) = match (&self.failed, &self.spared) {
            (Some(why), _) => (AckResult::Failed, why.clone()),
            _ if self.waiting => return None,
            (_, Some(why)) => (AckResult::Skipped, why.clone()),
            _ if !self.down.is_empty() => {
                (AckResult::Down, format!("Down in {}", self.down.join(", ")))
            }
            _ if self.member.group.is_none() => {
                let why = "the node has no Azure providerID; set loadBalancer.subscription and \
                           loadBalancer.resourceGroup";
                (AckResult::Skipped, why.into())
            }
            _ => {
                let why = "the node is in no allowed pool that has load-balancing rules";
                (AckResult::Skipped, why.into())
            }
        };
        let message = clip(&message, 900);
        Some(Verdict { result, message })
    }
}
