//! One Node in the controller's cache: whether it is marked, and since when it has been healthy.

use crate::balancer::{Group, Mark, Member, home_group, vm_id};
use crate::config::LoadBalancer;
use crate::protocol::{DRAINING, MANUAL_ID, Node};
use crate::reconciler::Ticket;
use crate::time::Moment;

pub struct TrackedNode {
    pub node: Node,
    vm: Option<String>,
    group: Option<Group>,
    mark: Option<Mark>,
    healthy_since: Option<Moment>,
}

impl TrackedNode {
    pub fn new(node: Node) -> Self {
        Self {
            node,
            vm: None,
            group: None,
            mark: None,
            healthy_since: None,
        }
    }

    pub fn mark(&self) -> Option<&Mark> {
        self.mark.as_ref()
    }

    /// Whether the node is marked and has no ack for that mark.
    pub fn awaits_ack(&self) -> bool {
        let acked = self.node.ack.get().map(|ack| &ack.id);
        self.mark().is_some_and(|mark| acked != Some(&mark.id))
    }

    /// The node as the load balancer's rules see it.
    pub fn as_member(&self, patch_in_flight: bool) -> Member<'_> {
        Member {
            node: &self.node,
            vm: self.vm.as_deref(),
            group: self.group.as_ref(),
            mark: self.mark(),
            healthy_since: self.healthy_since,
            awaits_ack: self.awaits_ack(),
            patch_in_flight,
        }
    }

    /// Whether going from the cached state to `new` could change a pool, apart from the mark.
    pub fn affects_pools(&self, new: &Node) -> bool {
        let old = &self.node;
        // These decide which marked node is kept as the last backend.
        let timing = |node: &Node| node.notice.get().map(|n| (n.deadline, n.reason, n.source));
        let lifetime_changed = timing(old) != timing(new)
            || old.taints != new.taints
            || old.labels.get(DRAINING) != new.labels.get(DRAINING);

        old.ready != new.ready
            || old.deleting != new.deleting
            || old.addresses != new.addresses
            || old.provider_id != new.provider_id
            || old.ack != new.ack
            || (self.mark.is_some() && lifetime_changed)
    }

    /// Works out the node's VM, and the resource group of its load balancers.
    pub fn locate(&mut self, settings: &LoadBalancer) {
        self.vm = self.node.provider_id.as_deref().and_then(vm_id);
        self.group = home_group(settings, self.vm.as_deref());
    }

    /// Brings the mark in line with the Node, and returns whether it changed. A node is marked by a
    /// notice, by the draining label or by one of `downOnTaints`.
    pub fn update_mark(
        &mut self,
        now: Moment,
        settings: &LoadBalancer,
        tickets: &mut Ticket,
    ) -> bool {
        let node = &self.node;
        let is_tainted = settings
            .down_on_taints
            .iter()
            .any(|key| node.has_taint(key));
        let id = match node.notice.get() {
            Some(notice) => Some(notice.id.as_str()),
            None => (node.is_marked() || is_tainted).then_some(MANUAL_ID),
        };
        let is_healthy = id.is_none() && node.ready;
        self.healthy_since = is_healthy.then(|| self.healthy_since.unwrap_or(now));
        if id == self.mark().map(|mark| mark.id.as_str()) {
            return false;
        }
        self.mark = id.map(|id| Mark {
            id: id.into(),
            since: now,
            ticket: tickets.advance(),
        });
        true
    }
}
