//! The cache of Nodes that all of the controller's reconcilers read.

use std::collections::BTreeMap;

use super::tracked_node::TrackedNode;
use crate::config::LoadBalancer;
use crate::protocol::Node;
use crate::reconciler::Ticket;
use crate::time::Moment;

#[derive(Default)]
pub struct NodeCache {
    by_name: BTreeMap<String, Box<TrackedNode>>,
}

/// What storing a Node changed.
pub struct Update<'a> {
    pub tracked: &'a TrackedNode,
    pub mark_changed: bool,
    pub affects_pools: bool,
}

impl NodeCache {
    pub fn get(&self, name: &str) -> Option<&TrackedNode> {
        self.by_name.get(name).map(Box::as_ref)
    }

    /// Every Node, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &TrackedNode> {
        self.by_name.values().map(Box::as_ref)
    }

    pub fn store(
        &mut self,
        now: Moment,
        node: Node,
        settings: &LoadBalancer,
        tickets: &mut Ticket,
    ) -> Update<'_> {
        let affects_pools = self
            .get(&node.name)
            .is_none_or(|old| old.affects_pools(&node));
        let entry = self.by_name.entry(node.name.clone());
        let tracked = entry.or_insert_with(|| Box::new(TrackedNode::new(Node::default())));
        tracked.node = node;
        if affects_pools {
            tracked.locate(settings);
        }
        let mark_changed = tracked.update_mark(now, settings, tickets);
        Update {
            tracked,
            mark_changed,
            affects_pools: affects_pools || mark_changed,
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<Node> {
        self.by_name.remove(name).map(|tracked| tracked.node)
    }

    /// Makes the next state of this Node count as newer, whatever its `resourceVersion`.
    pub fn forget_version(&mut self, name: &str) {
        if let Some(tracked) = self.by_name.get_mut(name) {
            tracked.node.resource_version.clear();
        }
    }

    /// Judges every Node under new settings, and returns the names of those whose mark changed.
    pub fn reconfigure(
        &mut self,
        now: Moment,
        settings: &LoadBalancer,
        tickets: &mut Ticket,
    ) -> Vec<String> {
        let mut changed = Vec::new();
        for (name, tracked) in &mut self.by_name {
            tracked.locate(settings);
            if tracked.update_mark(now, settings, tickets) {
                changed.push(name.clone());
            }
        }
        changed
    }
}
