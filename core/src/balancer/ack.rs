//! When a marked node's ack is `down`, `skipped` or `failed`, and when it has to wait.
//!
//! Each pass gathers [`Evidence`] from every resource group, load balancer and pool.
//! [`Evidence::verdict`] is the rule.

use std::fmt::Display;
use std::time::Duration;

use super::arm_error::ArmErrorKind;
use super::members::Member;
use super::retry::Retry;
use crate::config::LoadBalancerMode;
use crate::protocol::AckResult;
use crate::reconciler::Ticket;
use crate::text::clip;
use crate::time::{Alarm, Moment};

/// How long an ack waits to learn whether the node has just joined a pool that it was not in.
const WAIT_FOR_NEW_POOLS: Duration = Duration::from_secs(1);
const MAX_MESSAGE: usize = 900;

/// What an ack should say.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub result: AckResult,
    pub message: String,
}

impl Verdict {
    fn new(result: AckResult, message: &str) -> Self {
        Self {
            result,
            message: clip(message, MAX_MESSAGE),
        }
    }
}

/// What one pass decided for one marked node.
pub struct AckDecision {
    pub node: String,
    /// `None` while the ack has to wait.
    pub verdict: Option<Verdict>,
    /// The error that keeps the ack waiting, if there is one.
    pub retrying: Option<String>,
}

impl AckDecision {
    /// The decision for every marked node when lastcall does not manage load balancers.
    pub fn skipped(member: &Member, mode: LoadBalancerMode) -> Self {
        let why = match mode {
            LoadBalancerMode::None => "loadBalancer.mode is none",
            LoadBalancerMode::AdminState => {
                "adminState needs Azure, and the node is on another cloud"
            }
            LoadBalancerMode::ExcludeLabel => {
                "the exclude label takes the node out, and nothing confirms when"
            }
        };
        Self {
            node: member.node.name.clone(),
            verdict: Some(Verdict::new(AckResult::Skipped, why)),
            retrying: None,
        }
    }
}

/// What the load balancers show about one marked node.
pub struct Evidence<'a> {
    pub member: &'a Member<'a>,
    /// Only the reply to a request with a later ticket counts.
    pub after: Ticket,
    since: Moment,
    /// The pools in which `Down` was read back.
    pub down_in: Vec<String>,
    /// The rules of those pools that have no health probe. Azure ignores `Down` for them.
    pub rules_without_probe: Vec<String>,
    /// A pool or Service that keeps the node as its last backend.
    pub last_backend_of: Option<String>,
    /// A call that the node needs and that Azure has refused.
    refusal: Option<String>,
    /// A call that the node needs has not succeeded yet.
    waiting: bool,
    /// The error of such a call.
    retrying: Option<String>,
}

impl<'a> Evidence<'a> {
    pub fn new(member: &'a Member<'a>, after: Ticket, since: Moment) -> Self {
        Self {
            member,
            after,
            since,
            down_in: Vec::new(),
            rules_without_probe: Vec::new(),
            last_backend_of: None,
            refusal: None,
            waiting: false,
            retrying: None,
        }
    }

    /// The node needs a call about `subject` that has not succeeded yet.
    pub fn wait_for(&mut self, retry: &Retry, subject: &dyn Display) {
        self.waiting = true;
        if let Some(error) = retry.refused_since(self.after) {
            self.refusal = Some(format!("{subject}: {error}"));
        } else if let Some(error) = retry.error()
            && error.kind != ArmErrorKind::Refused
            && !retry.was_refused()
        {
            self.retrying = Some(format!("{subject}: {error}"));
        }
    }

    /// A call that probably does not concern the node gets a moment, or none if it is failing.
    pub fn wait_briefly_for(&mut self, retry: &Retry, alarm: &mut Alarm) {
        self.waiting |= !retry.is_failing() && !alarm.reached(self.since + WAIT_FOR_NEW_POOLS);
    }

    pub fn into_decision(self) -> AckDecision {
        AckDecision {
            node: self.member.node.name.clone(),
            verdict: self.verdict(),
            retrying: self.retrying,
        }
    }

    fn verdict(&self) -> Option<Verdict> {
        let skipped = |why: &str| Some(Verdict::new(AckResult::Skipped, why));
        if let Some(refusal) = &self.refusal {
            return Some(Verdict::new(AckResult::Failed, refusal));
        }
        // A last backend cannot return while its ack says `down`, so that ack waits for no other pool.
        let must_return = self.last_backend_of.is_some() && self.member.is_acked_down();
        if self.waiting && !must_return {
            return None;
        }
        if let Some(what) = &self.last_backend_of {
            return skipped(&format!("it is the last usable backend of {what}"));
        }
        if !self.rules_without_probe.is_empty() {
            return skipped(&format!(
                "new connections still arrive: Down has no effect on rule {}, which has no health \
                 probe; add one. The node is Down in {}",
                self.rules_without_probe.join(", "),
                self.down_in.join(", "),
            ));
        }
        if !self.down_in.is_empty() {
            let message = format!("Down in {}", self.down_in.join(", "));
            return Some(Verdict::new(AckResult::Down, &message));
        }
        if self.member.group.is_none() {
            return skipped(
                "the node has no Azure providerID; set loadBalancer.subscription and \
                 loadBalancer.resourceGroup",
            );
        }
        skipped("the node is in no allowed pool that has load-balancing rules")
    }
}
