//! The Nodes and Services as the load balancer's rules see them, and which Node owns a pool entry.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use super::ids::{Group, Owner};
use super::pool::Entry;
use crate::config;
use crate::protocol::{AckResult, Node};
use crate::reconciler::Ticket;
use crate::time::Moment;

/// Whom the reconciler works for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Every Node of a cluster.
    Cluster,
    /// One plain VM. Other entries count as usable, and the agent keeps the notice and the record.
    Standalone,
}

impl Role {
    /// How often a load balancer is read while no node is marked. A controller's reads keep its connection
    /// warm. Plain VMs each read for themselves, and hundreds share one subscription's quota.
    pub(super) fn idle_read(self) -> Duration {
        match self {
            Self::Cluster => Duration::from_secs(30),
            Self::Standalone => Duration::from_mins(10),
        }
    }

    /// The same for the list of a resource group's load balancers.
    pub(super) fn idle_list(self) -> Duration {
        self.idle_read() * 2
    }
}

/// For each `Local` Service, by `namespace/name`, the nodes that have a ready endpoint.
pub type Services = BTreeMap<String, BTreeSet<String>>;

/// The fact that a node should be out of its load balancers.
pub struct Mark {
    /// The id that the ack must name.
    pub id: String,
    pub since: Moment,
    /// Only a request with a later ticket can show what is true since the mark.
    pub ticket: Ticket,
}

/// A Node, which may be a member of some pools.
pub struct Member<'a> {
    pub node: &'a Node,
    /// The VM's resource id, in lower case.
    pub vm: Option<&'a str>,
    /// The resource group in which the node's load balancers are expected.
    pub group: Option<&'a Group>,
    pub mark: Option<&'a Mark>,
    /// Since when the node has been unmarked and Ready.
    pub healthy_since: Option<Moment>,
    /// The node is marked, and has no ack for that mark.
    pub awaits_ack: bool,
    pub patch_in_flight: bool,
}

impl Member<'_> {
    /// Whether an unmarked node may go back into its pools. The ack is cleared first, so that it
    /// never says `down` of a node that gets traffic.
    pub fn may_return(&self) -> bool {
        self.healthy_since.is_some() && self.node.ack.is_absent() && !self.patch_in_flight
    }

    pub fn is_acked_down(&self) -> bool {
        self.node
            .ack
            .get()
            .is_some_and(|ack| ack.result == AckResult::Down)
    }

    /// A dead VM's Node can linger while a new one has its address or its name. The higher rank
    /// gets the pool entry.
    fn rank(&self) -> impl Ord + use<> {
        (self.node.ready, !self.node.deleting, self.mark.is_none())
    }
}

/// Everything that one pass knows about the cluster.
pub struct Cluster<'a> {
    pub members: &'a [Member<'a>],
    pub services: &'a Services,
    pub settings: &'a config::LoadBalancer,
    pub role: Role,
    by_vm: HashMap<&'a str, &'a Member<'a>>,
    by_ip: HashMap<IpAddr, &'a Member<'a>>,
}

impl<'a> Cluster<'a> {
    pub fn new(
        members: &'a [Member<'a>],
        services: &'a Services,
        settings: &'a config::LoadBalancer,
        role: Role,
    ) -> Self {
        let mut by_vm = HashMap::new();
        let mut by_ip = HashMap::new();
        let claim = |holder: &mut &'a Member<'a>, member: &'a Member<'a>| {
            if member.rank() > holder.rank() {
                *holder = member;
            }
        };
        for member in members {
            if let Some(vm) = member.vm {
                claim(by_vm.entry(vm).or_insert(member), member);
            }
            for address in &member.node.addresses {
                claim(by_ip.entry(*address).or_insert(member), member);
            }
        }
        Self {
            members,
            services,
            settings,
            role,
            by_vm,
            by_ip,
        }
    }

    /// The Node that a pool entry stands for, if any.
    pub fn owner(&self, entry: &Entry) -> Option<&'a Member<'a>> {
        match &entry.owner {
            Some(Owner::Vm(vm)) => self.by_vm.get(&**vm).copied(),
            _ => self.by_ip.get(&entry.ip?).copied(),
        }
    }
}
