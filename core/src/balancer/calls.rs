//! The calls that the reconciler makes to Resource Manager, and their replies.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::arm_error::ArmError;
use super::ids::{BalancerId, Group, Scope};
use super::pool::{AdminState, Pool};
use crate::reconciler::{Observation, Ticket};

/// A request to Resource Manager.
#[derive(Clone, Debug)]
pub enum Call {
    /// List the load balancers of a resource group.
    List(Group),
    /// Read the pools of a load balancer.
    Read {
        balancer: BalancerId,
        /// No node is waiting for this read, so it may take the time to check NICs again.
        leisurely: bool,
    },
    /// Set the entries at these indexes, if the pool still has its ETag.
    Write {
        balancer: BalancerId,
        pool: Arc<Pool>,
        changes: Vec<(usize, AdminState)>,
    },
}

/// The reply to the [`Call`] of the same name.
#[derive(Clone, Debug)]
pub enum Reply {
    Listed(Result<Vec<ListedBalancer>, ArmError>),
    Read(Result<Vec<Pool>, ArmError>),
    Written(Result<(), ArmError>),
}

/// A load balancer, as its resource group lists it.
#[derive(Clone, Debug)]
pub struct ListedBalancer {
    pub name: String,
    /// The lower-case ids of its load-balancing rules that have no health probe.
    pub rules_without_probe: Vec<String>,
}

impl ListedBalancer {
    /// A load balancer whose rules all have a probe.
    pub fn named(name: impl ToString) -> Self {
        Self {
            name: name.to_string(),
            rules_without_probe: Vec::new(),
        }
    }
}

/// What the reconciler asks of its caller.
pub enum Output {
    Call(Ticket, Call),
    CheckRights(BTreeSet<Scope>),
    Observe(Observation),
}

impl Output {
    pub fn problem(message: String) -> Self {
        Self::Observe(Observation::Problem(message))
    }
}
