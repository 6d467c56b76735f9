//! The Nodes as the replacer's rules see them: which are leaving, and whose endpoints can be counted on.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::protocol::Node;
use crate::time::{Alarm, Moment};
use crate::workloads::{Endpoint, Fingerprint, Workload, WorkloadPod};

/// kube-proxy applies changes once a second at most, so a new endpoint counts only after this long.
pub const ENDPOINT_SETTLES: Duration = Duration::from_secs(1);

/// The Nodes, and which of them cannot be counted on.
#[derive(Default)]
pub struct Fleet<'a> {
    nodes: HashMap<Fingerprint, &'a Node>,
    leaving: HashSet<Fingerprint>,
}

impl<'a> Fleet<'a> {
    /// Takes each Node, and whether it is marked.
    pub fn new(nodes: impl Iterator<Item = (&'a Node, bool)>) -> Self {
        let mut fleet = Self::default();
        for (node, is_marked) in nodes {
            fleet.nodes.insert(Fingerprint::of(&node.name), node);
            // The pods of a dead node show as Ready for a while.
            if is_marked || !node.ready {
                fleet.leaving.insert(Fingerprint::of(&node.name));
            }
        }
        fleet
    }

    /// Runs `judge` on the fleet as it would be if this node were marked too.
    pub fn as_if_marked<T>(&mut self, name: &str, judge: impl FnOnce(&Self) -> T) -> T {
        let was_staying = self.leaving.insert(Fingerprint::of(name));
        let result = judge(self);
        if was_staying {
            self.leaving.remove(&Fingerprint::of(name));
        }
        result
    }

    pub fn node(&self, name: &str) -> Option<&'a Node> {
        let node = self.nodes.get(&Fingerprint::of(name)).copied();
        node.filter(|node| node.name == name)
    }

    /// Whether the pod is on a node that is draining, not Ready or deleted.
    pub fn is_leaving(&self, pod: &WorkloadPod) -> bool {
        let node = Fingerprint::of(&pod.node);
        let is_deleted = !pod.node.is_empty() && !self.nodes.contains_key(&node);
        is_deleted || self.leaving.contains(&node)
    }

    /// Whether an endpoint is off the draining nodes.
    pub fn stays(&self, endpoint: &Endpoint) -> bool {
        !self.leaving.contains(&endpoint.node)
    }

    /// Whether any node at all takes new pods of this workload, leaving room aside.
    pub fn has_open_node(&self, workload: &Workload) -> bool {
        let is_leaving = |node: &Node| self.leaving.contains(&Fingerprint::of(&node.name));
        self.nodes.values().any(|node| {
            !node.unschedulable
                && !is_leaving(node)
                && workload.needs.allow(&node.labels, &node.taints)
        })
    }

    /// Whether an endpoint is off the draining nodes, and has been ready long enough to get traffic.
    pub fn can_count_on(&self, endpoint: &Endpoint, alarm: &mut Alarm) -> bool {
        let since = endpoint.since;
        self.stays(endpoint) && (since == Moment(0) || alarm.reached(since + ENDPOINT_SETTLES))
    }
}
