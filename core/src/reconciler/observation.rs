//! What a reconciler reports for logs, Events and metrics.

use std::time::Duration;

use crate::protocol::{AckResult, Node, Turn};
use crate::workloads::WorkloadPod;

/// Something that happened. No decision depends on an observation.
#[derive(Clone, Debug)]
pub enum Observation {
    /// An ack was written to the Node.
    Acked {
        node: NodeRef,
        result: AckResult,
        message: String,
        /// The time since the mark was seen. Only the first ack for a mark has one.
        latency: Option<Duration>,
    },
    /// The node is back in a backend pool.
    Restored { node: NodeRef, pool: String },
    /// A call that this node needs has failed, and is being retried.
    Retrying { node: NodeRef, message: String },
    /// A notice was written for a `PreemptScheduled` Event.
    NoticeWritten { node: NodeRef },
    /// An expired notice was removed, with its marks.
    NoticeExpired { node: NodeRef },
    /// A turn was written to the Node, or cleared.
    Turn {
        node: NodeRef,
        turn: Option<Box<Turn>>,
    },
    /// A Node was deleted. `marked` says whether it had a notice or the draining label.
    NodeDeleted { marked: bool },
    /// Something was done about a pod on a draining node.
    Pod { pod: PodRef, step: PodStep },
    /// An error that is worth a line in the log.
    Problem(String),
}

/// Identifies the Node that an Event is about.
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

/// What replacing a pod first has come to. The text is for logs and Events.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub enum PodStep {
    #[strum(
        to_string = "Released from its ReplicaSet, so that its replacement starts while it still serves"
    )]
    Released,
    #[strum(to_string = "Put back into its ReplicaSet, since its node stays")]
    PutBack,
    #[strum(
        to_string = "Deleted, since it was released and its replacement is Ready or its node is gone"
    )]
    Removed,
    /// The pod will leave a gap, and cannot be released for this reason.
    #[strum(to_string = "No replacement can start before this pod stops: {0}")]
    NotReplaced(String),
}

impl PodStep {
    /// The values of a metric's label.
    pub const LABELS: [&str; 4] = ["released", "put-back", "removed", "refused"];

    pub fn label(&self) -> &'static str {
        match self {
            Self::Released => "released",
            Self::PutBack => "put-back",
            Self::Removed => "removed",
            Self::NotReplaced(_) => "refused",
        }
    }
}

/// Identifies a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl From<&WorkloadPod> for PodRef {
    fn from(pod: &WorkloadPod) -> Self {
        Self {
            namespace: pod.namespace.to_string(),
            name: pod.name.to_string(),
            uid: pod.uid.as_str().into(),
        }
    }
}
