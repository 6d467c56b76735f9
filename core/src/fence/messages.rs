//! What the fencer is told, and what it asks for.

use super::heartbeat::Heartbeat;
use super::pods::{Lookup, Pod, Removal};
use super::vm::{ReadError, VmReport};
use crate::protocol::{Edit, Fence, Node};
use crate::reconciler::{NodeRef, Ticket};
use crate::time::Moment;

/// Something that has happened.
#[derive(Clone, Debug)]
pub enum Input {
    /// The complete list of Nodes.
    Nodes(Vec<Node>),
    Node(Box<Node>),
    /// A Node was deleted, and this was its last state.
    NodeDeleted(Box<Node>),
    /// The named node's Lease, as a list or a watch shows it.
    Heartbeat(String, Heartbeat),
    LeaseDeleted(String),
    /// The reply to a [`Request`].
    Reply {
        node: String,
        ticket: Ticket,
        reply: Reply,
    },
}

#[derive(Clone, Debug)]
pub enum Action {
    Request(Request),
    Observe(NodeRef, Observation),
}

/// Every request needs a reply, if only a failure.
#[derive(Clone, Debug)]
pub struct Request {
    pub node: String,
    pub ticket: Ticket,
    pub call: Call,
    /// The proof behind this call lapses then, so no part of it may be sent later.
    pub until: Option<Moment>,
}

#[derive(Clone, Debug)]
pub enum Call {
    /// Asks the cloud about the VM with this `providerID`.
    ReadVm(String),
    /// Reads the Node and its Lease from the API server itself, past any cache.
    ReadLease,
    /// Stores the fence, sets `Ready` to false and empties `volumesInUse`, all in one write that
    /// fails unless the Node still has this version.
    MarkNotReady {
        resource_version: String,
        fence: Box<Fence>,
    },
    Edit(Box<Edit>),
    /// Lists the node's pods.
    ListPods,
    RemovePods(Removal),
    /// Lists the pods that may have replaced those that were removed.
    FindPods(Vec<Lookup>),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Vm(Result<VmReport, ReadError>),
    Lease(Heartbeat, Box<Node>),
    Written(Box<Node>),
    /// The Node had changed. This is the Node as it is now.
    Conflict(Box<Node>),
    Pods(Vec<Pod>),
    PodsRemoved,
    /// Admission refused a write that changes the Node's taints.
    TaintRefused(String),
    Failed(String),
}

/// Something for logs, Events and metrics. No decision depends on it.
#[derive(Clone, Debug)]
pub enum Observation {
    /// A suspected node is not fenced, for this reason.
    NotFenced(String),
    Fenced(Box<Fence>),
    /// Every pod that is followed is back, or is waited for no longer. This is the whole record.
    Ended(Box<Fence>),
    Lifted,
    /// Something that a person may have to mend.
    Problem(String),
}
