//! The API server's Nodes.

use lastcall_core::agent::Input;
use lastcall_core::controller::Input as ToController;
use lastcall_core::protocol::{AckResult, Edit, MANUAL_ID, Node, Notice, Stored};

use crate::others::ForeignMarks;
use crate::world::{CALM, World, trace};

pub fn node_name(vm: usize) -> String {
    format!("node-{vm}")
}

pub fn address(vm: usize) -> std::net::IpAddr {
    [10, 0, 0, vm as u8].into()
}

impl World {
    pub fn register(&mut self, vm: usize) {
        let group = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute";
        let id = format!("azure://{group}/virtualMachineScaleSets/pool/virtualMachines/{vm}");
        self.vms[vm].node = Some(Node {
            name: node_name(vm),
            uid: format!("uid-{}", self.next_number()),
            ready: !self.vms[vm].off,
            provider_id: Some(id),
            addresses: vec![address(vm)],
            ..Node::default()
        });
        self.report_volumes(vm);
    }

    /// Deletes the Node. Its kubelet registers a new one before the storm is over.
    pub fn delete_node(&mut self, vm: usize) {
        let this = &mut self.vms[vm];
        let Some(node) = this.node.take() else {
            return;
        };
        this.foreign = ForeignMarks::default();
        this.last_deleted = Some(self.now);
        let uid = node.uid.clone();
        self.watch_agent(vm, Input::NodeInPlaceOf { uid, found: None });
        self.watch_replicas(ToController::NodeDeleted(node));
        let back = (self.now + self.rng.u64(100..20_000)).min(CALM - 1);
        self.at(back, move |world| world.register(vm));
    }

    /// Changes the Node if there is one, tells its watchers, and returns its new state.
    pub fn change_node(&mut self, vm: usize, change: impl FnOnce(&mut Node)) -> Option<Node> {
        let version = self.next_number();
        let node = self.vms[vm].node.as_mut()?;
        change(node);
        node.resource_version = version.to_string();
        let node = node.clone();
        trace!(self, "api has {node:?}");
        self.on_record_changed(vm, &node);
        self.watch_agent(vm, Input::Node(node.clone()));
        self.watch_replicas(ToController::Node(node.clone()));
        Some(node)
    }

    /// Keeps the history that the invariants need of a Node or a state file.
    pub fn on_record_changed(&mut self, vm: usize, node: &Node) {
        let this = &mut self.vms[vm];
        let id = node.notice.get().map_or(MANUAL_ID, |notice| &notice.id);
        this.turns.note(node);
        this.marked_since.entry(id.into()).or_insert(self.now);
        if let Some(ack) = node.ack.get() {
            this.acked.insert(ack.id.clone());
            if ack.result != AckResult::Failed {
                this.acked_well.insert(ack.id.clone());
            }
        }
    }

    /// Carries out a write of lastcall's. The error is the Node as it is, if there is one.
    pub fn edit_node(&mut self, vm: usize, edit: &Edit) -> Result<Node, Option<Box<Node>>> {
        let before = self.vms[vm].node.clone().ok_or(None)?;
        if before.resource_version != edit.resource_version {
            return Err(Some(before.into()));
        }
        let after = self.change_node(vm, |node| {
            edit.apply(node);
            // What the next agent resumes from has been through the annotation's format.
            if let Some(Some(notice)) = edit.notice.as_ref().filter(|_| edit.changes_marks()) {
                let text = serde_json::to_string(notice).unwrap();
                node.notice = Stored::read(Some(&text), Notice::parse);
            }
        });
        let after = after.ok_or(None)?;
        self.check_write(vm, &before, &after);
        Ok(after)
    }
}
