//! Sends the controller's patches to Nodes, and trims Nodes for its cache.

use std::time::Duration;

use lastcall_core::controller::{Patch, Patched};
use lastcall_core::protocol::Node;

use crate::kubernetes::{Kube, intern, nodes};

/// Pods are waiting for an ack, and it is safe to write twice, so a hung request is repeated.
const REPEAT_ACK_AFTER: Duration = Duration::from_millis(1500);

/// Sends a patch. After a conflict, the result has the Node as it is now.
pub async fn send(kube: &Kube, name: &str, patch: &Patch) -> Patched {
    let written = match patch {
        Patch::Edit(edit) => nodes::edit_as_allowed(kube, name, edit).await,
        Patch::Ack { uid, ack } => {
            nodes::set_ack(&kube.repeating(REPEAT_ACK_AFTER), name, uid, ack.as_ref()).await
        }
    };
    let result = match written {
        Ok(node) => Ok(Patched::Written(trim(node))),
        Err(error) if error.is(409) => nodes::get(kube, name)
            .await
            .map(trim)
            .map(Patched::Conflict),
        Err(error) => Err(error),
    };
    result.unwrap_or_else(|error| Patched::Failed(error.to_string()))
}

/// Drops what none of the controller's decisions reads, and shares the labels, which are most of a
/// Node's size. They are kept since they say which workloads the node could take.
pub fn trim(node: Node) -> Node {
    Node {
        labels: intern::labels(node.labels),
        volumes_in_use: Vec::new(),
        ..node
    }
}
