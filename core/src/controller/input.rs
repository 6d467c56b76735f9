//! What the controller is told.

use std::collections::BTreeSet;

use super::notice_log::Ledger;
use super::preemption_event::Preemption;
use crate::balancer::{Reply, Services};
use crate::config::LoadBalancer;
use crate::protocol::Node;
use crate::reconciler::Ticket;
use crate::time::Moment;

/// Something that has happened.
#[derive(Clone, Debug)]
pub enum Input {
    /// The complete list of Nodes.
    Nodes(Vec<Node>),
    /// A Node was added or changed.
    Node(Node),
    /// A Node was deleted, and this was its last state.
    NodeDeleted(Node),
    /// The complete list of `Local` Services. In mode `adminState` nobody leads without it.
    Services(Services),
    /// The nodes that now serve one `Local` Service, or `None` if it is no longer one.
    Service(String, Option<BTreeSet<String>>),
    Preemption(Preemption),
    /// This replica leads until that monotonic time. Zero ends its term.
    LeadUntil(Moment),
    /// What another leader has reported so far.
    Ledger(Ledger),
    Settings(LoadBalancer),
    Turns(crate::turns::Input),
    /// The reply to an `Action::Patch`.
    Patched {
        ticket: Ticket,
        node: String,
        result: Patched,
    },
    /// The reply to an `Action::Azure`.
    Azure(Ticket, Reply),
    /// The reply to an `Action::Replace`, or news of a workload.
    Replace(crate::replace::Reply),
}

/// How a patch of a Node ended.
#[derive(Clone, Debug)]
pub enum Patched {
    Written(Node),
    /// The patch's precondition failed. This is the Node as it is now.
    Conflict(Node),
    Failed(String),
}
