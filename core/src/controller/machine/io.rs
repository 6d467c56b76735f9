//! What goes into the machine and what comes out of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Ledger, Preemption};
use crate::balancer::{AdminState, BalancerId, Fault, Group, Pool, Scope};
use crate::config::LoadBalancer;
use crate::protocol::{Ack, AckResult, Edit, Node};
use crate::record::{Record, Stage};

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// From any fixed start. It never goes back.
    pub mono: Duration,
    pub wall: Timestamp,
}

/// Pairs a request with its reply. Later requests have higher tickets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// For each `Local` Service, by `namespace/name`, the nodes that have a ready endpoint.
pub type Services = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug)]
pub enum Input {
    /// Every Node there is.
    Nodes(Vec<Node>),
    Node(Node),
    /// In its last state.
    NodeDeleted(Node),
    /// Every `Local` Service there is. In mode `adminState` the machine waits for this.
    Services(Services),
    Service(String, Option<BTreeSet<String>>),
    Preemption(Preemption),
    /// This replica leads until that monotonic time. Zero ends it.
    LeadUntil(Duration),
    /// What another leader has reported so far.
    Ledger(Ledger),
    Settings(LoadBalancer),
    Patched {
        ticket: Ticket,
        node: String,
        result: Patched,
    },
    Azure(Ticket, Reply),
}

#[derive(Clone, Debug)]
pub enum Patched {
    Written(Node),
    /// The guard failed. This is the Node as it is now.
    Conflict(Node),
    Failed(String),
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Answer with [`Input::Patched`].
    Patch {
        ticket: Ticket,
        node: String,
        patch: Patch,
    },
    /// Answer with [`Input::Azure`].
    Azure(Ticket, Call),
    /// Where the identity needs rights, now that this has changed.
    CheckRights(BTreeSet<Scope>),
    Report(Stage, Box<Record>),
    Note(Note),
}

#[derive(Clone, Debug)]
pub enum Patch {
    /// Guarded by the UID alone. The ack has one writer and names its notice, and a version guard
    /// would lose again and again to an agent that is reporting its progress.
    Ack {
        uid: String,
        ack: Option<Ack>,
    },
    Edit(Box<Edit>),
}

#[derive(Clone, Debug)]
pub enum Call {
    List(Group),
    Read {
        balancer: BalancerId,
        /// No node is waiting for it.
        leisurely: bool,
    },
    /// Set the entries at these indexes, if the pool still has its ETag.
    Write {
        balancer: BalancerId,
        pool: Arc<Pool>,
        changes: Vec<(usize, AdminState)>,
    },
}

#[derive(Clone, Debug)]
pub enum Reply {
    Listed(Result<Vec<String>, Fault>),
    Read(Result<Vec<Pool>, Fault>),
    Written(Result<(), Fault>),
}

/// For logs, Events and metrics.
#[derive(Clone, Debug)]
pub enum Note {
    Acked {
        node: NodeRef,
        result: AckResult,
        message: String,
        /// From the mark, for the first ack that answers it.
        latency: Option<Duration>,
    },
    Restored {
        node: NodeRef,
        pool: String,
    },
    /// Something went wrong for this node, and is being retried.
    Setback {
        node: NodeRef,
        message: String,
    },
    /// A notice was written for an Event, or an expired one was cleared.
    Edited {
        node: NodeRef,
        marked: bool,
    },
    Vanished {
        marked: bool,
    },
    Problem(String),
}

#[derive(Clone, Debug)]
pub struct NodeRef {
    pub name: String,
    pub uid: String,
}

impl From<&Node> for NodeRef {
    fn from(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            uid: node.uid.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub leading: bool,
    pub marked: usize,
    /// Marked, and without an ack for that mark.
    pub waiting: usize,
    /// Resource groups, load balancers and pools whose last call was refused.
    pub refusals: usize,
}
