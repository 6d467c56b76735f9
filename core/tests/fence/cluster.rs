//! The API server, with the kubelets, agents, node controller and cloud provider that write to it.

use std::time::Duration;

use lastcall_core::fence::{Heartbeat, Input, Lookup, Pod, Power};
use lastcall_core::protocol::{self, Marks, Node, Notice, OUT_OF_SERVICE, Reason, Source, Taint};

use crate::SECOND;
use crate::machine::{Boot, Machine};
use crate::world::wall;

/// A kubelet's pods write to their disks this long after it has first reached the API server.
const POD_START: u64 = 10 * SECOND;

#[derive(Default)]
pub struct Cluster {
    pub nodes: Vec<ClusterNode>,
    version: u64,
    /// What the watches have yet to be told.
    pub changes: Vec<Input>,
}

#[derive(Default)]
pub struct ClusterNode {
    pub node: Option<Node>,
    pub lease: Option<Heartbeat>,
    renewed: u64,
    pub pods: Vec<Pod>,
    /// The removed pods, whose replacements are Ready a second later.
    pub removed: Vec<(u64, Pod)>,
    /// The last boot that reached the API server, and when it first did.
    contact: Option<(String, u64)>,
}

impl ClusterNode {
    /// Whether this boot may have the node's disks mounted.
    pub fn has_writers(&self, time: u64, boot: &Boot) -> bool {
        let contact = self.contact.as_ref();
        contact.is_some_and(|(id, since)| *id == boot.id && since + POD_START <= time)
    }
}

pub fn providers_taint() -> Taint {
    Taint {
        key: OUT_OF_SERVICE.into(),
        value: "nodeshutdown".into(),
        effect: "NoExecute".into(),
        ..Taint::default()
    }
}

impl Cluster {
    /// Stores the Node if it has changed. The cloud provider strips the taint from a Ready one.
    pub fn write(&mut self, index: usize, mut node: Node, provider_strips: bool) -> Node {
        if node.ready && provider_strips {
            node.taints.retain(|taint| taint.key != OUT_OF_SERVICE);
        }
        if self.nodes[index].node.as_ref() != Some(&node) {
            self.version += 1;
            node.resource_version = self.version.to_string();
            self.changes.push(Input::Node(Box::new(node.clone())));
            self.nodes[index].node = Some(node.clone());
        }
        node
    }

    /// One second of everyone else's work on a node.
    pub fn tick(&mut self, time: u64, index: usize, machine: &Machine, has_provider: bool) {
        if let Some(boot) = machine.connected(time) {
            let node = self.kubelet(time, index, machine, boot);
            self.write(index, agent(time, machine, node), has_provider);
            return;
        }
        let state = &mut self.nodes[index];
        let Some(mut node) = state.node.clone() else {
            return;
        };
        node.ready &= time < state.renewed + 50 * SECOND;
        if has_provider && !node.ready && (time / SECOND).is_multiple_of(5) {
            match machine.report(time) {
                None => {
                    (state.node, state.lease) = (None, None);
                    self.changes.push(Input::NodeDeleted(Box::new(node)));
                    return;
                }
                Some(vm) if vm.power == Power::Deallocated && !node.has_taint(OUT_OF_SERVICE) => {
                    node.taints.push(providers_taint());
                }
                Some(_) => {}
            }
        }
        self.write(index, node, has_provider);
    }

    fn kubelet(&mut self, time: u64, index: usize, machine: &Machine, boot: &Boot) -> Node {
        let state = &mut self.nodes[index];
        let mut node = state.node.clone().unwrap_or_else(|| Node {
            name: machine.name.clone(),
            uid: format!("{}-{time}", machine.name),
            provider_id: Some(index.to_string()),
            ..Node::default()
        });
        if state.contact.as_ref().is_none_or(|(id, _)| *id != boot.id) {
            state.contact = Some((boot.id.clone(), time));
            state.lease = None;
        }
        if state.has_writers(time, boot) && state.pods.is_empty() && node.taints.is_empty() {
            state.pods = pods(time, &machine.name);
            node.volumes_in_use = vec!["disk".into()];
        }
        node.ready = true;
        node.boot_id.clone_from(&boot.id);
        node.system_uuid.clone_from(&boot.vm);
        if state.lease.is_none() || time >= state.renewed + 10 * SECOND {
            let heartbeat = Heartbeat {
                renewed: wall(time),
                duration: Duration::from_secs(40),
            };
            (state.lease, state.renewed) = (Some(heartbeat), time);
            self.changes
                .push(Input::Heartbeat(node.name.clone(), heartbeat));
        }
        node
    }
}

/// Marks the Node at a notice. It never restores, so only a lift can take the cordon off.
fn agent(time: u64, machine: &Machine, mut node: Node) -> Node {
    let mut notices = machine.notices.iter();
    if let Some((began, deadline)) = notices.find(|(at, _)| (*at..at + SECOND).contains(&time)) {
        let id = began.to_string();
        let notice = Notice::new(id, Source::Imds, Reason::SpotEviction, wall(*deadline));
        let marks = Marks {
            cordon: true,
            ..Marks::default()
        };
        if let Some(edit) = protocol::mark(&node, notice, &marks) {
            edit.apply(&mut node);
        }
    }
    node
}

fn pods(time: u64, node: &str) -> Vec<Pod> {
    let pod = |name: &str, lookup| Pod {
        namespace: node.into(),
        name: name.into(),
        uid: format!("{node}-{name}-{time}"),
        ready: true,
        ready_since: Some(wall(time)),
        lookup: Some(lookup),
        ..Pod::default()
    };
    let by_name = Lookup::Name {
        namespace: node.into(),
        name: "db-0".into(),
    };
    let by_template = Lookup::Template {
        namespace: node.into(),
        hash: "1".into(),
        owner: "web".into(),
    };
    vec![pod("db-0", by_name), pod("web-1", by_template)]
}
