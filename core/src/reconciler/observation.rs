//! What a reconciler reports for logs, Events and metrics.

use std::time::Duration;

use crate::protocol::{AckResult, Node};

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
    /// A Node was deleted. `marked` says whether it had a notice or the draining label.
    NodeDeleted { marked: bool },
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
