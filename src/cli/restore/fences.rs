//! Lifts lastcall's own fences by hand. That is safe while the VM is off too: its pods have gone, and
//! a Node that is not Ready gets no new ones.

use lastcall_core::fence::lift;
use lastcall_core::protocol::{Node, OUT_OF_SERVICE};

use super::say;
use crate::kubernetes::{Kube, nodes};

/// Replaces each fenced Node with its new state, and returns whether every fence was lifted.
pub async fn lift_each(kube: &Kube, all: &mut [Node]) -> bool {
    let mut fine = true;
    for node in all.iter_mut().filter(|node| !node.fence.is_absent()) {
        let name = node.name.clone();
        match nodes::update(kube, node, lift).await {
            Ok(after) => *node = after,
            Err(error) if error.is_not_found() => continue,
            Err(error) => {
                say(&format!("{name}: the fence is not lifted: {error}"));
                fine = false;
                continue;
            }
        }
        say(&format!("{name}: fence lifted"));
        if node.has_taint(OUT_OF_SERVICE) {
            say(&format!(
                "{name}: the out-of-service taint stays, as it may be another's; to remove it: kubectl taint node {name} {OUT_OF_SERVICE}-"
            ));
        }
        if !node.ready {
            say(&format!(
                "{name}: it is not Ready, and a running controller fences it again while its VM is off"
            ));
        }
    }
    fine
}
