//! The state file of a plain VM, which stands in for the Node, and the ack that its own agent writes.

use lastcall_core::agent::{Input, WriteError};
use lastcall_core::config::LoadBalancerMode;
use lastcall_core::protocol::{Ack, AckResult, Edit, Node, Notice, Stored};

use crate::world::{World, trace};

#[derive(Default)]
pub struct StateFile {
    pub node: Node,
}

impl World {
    /// Gives a new agent what the file holds: the notice and the ack, and nothing else of a Node.
    pub fn read_state_file(&mut self, vm: usize) {
        self.change_state_file(vm, |node| {
            let text = node.notice.get().map(|n| serde_json::to_string(n).unwrap());
            let notice = Stored::read(text.as_deref(), Notice::parse);
            let labels = notice.get().map(|notice| notice.added.labels.clone());
            *node = Node {
                ready: true,
                labels: labels.unwrap_or_default(),
                notice,
                ack: node.ack.clone(),
                ..Node::default()
            };
        });
    }

    pub fn edit_state_file(&mut self, vm: usize, edit: &Edit) -> Result<Node, WriteError> {
        let version = self.vms[vm].record().map(|node| &node.resource_version);
        if version != Some(&edit.resource_version) {
            return Err(WriteError::Conflict);
        }
        Ok(self.change_state_file(vm, |node| edit.apply(node)))
    }

    pub fn delete_state_file(&mut self, vm: usize) {
        self.change_state_file(vm, |node| {
            *node = Node {
                ready: true,
                ..Node::default()
            };
        });
    }

    fn change_state_file(&mut self, vm: usize, change: impl FnOnce(&mut Node)) -> Node {
        let version = self.next_number();
        let file = self.vms[vm].state_file.as_mut().unwrap();
        change(&mut file.node);
        file.node.resource_version = version.to_string();
        let node = file.node.clone();
        trace!(self, "the state file of vm {vm} has {node:?}");
        self.on_record_changed(vm, &node);
        self.tell_running_agent(vm, Input::Node(node.clone()));
        if self.is_ack_outdated(vm) {
            self.within(3000, move |world| world.update_ack(vm));
        }
        node
    }

    fn is_ack_outdated(&self, vm: usize) -> bool {
        let node = self.vms[vm].record().unwrap();
        self.settings.load_balancer.mode == LoadBalancerMode::AdminState
            && node.notice.get().map(|n| &n.id) != node.ack.get().map(|ack| &ack.id)
    }

    /// A plain VM's load balancer always works here. The controller's replicas test that code.
    fn update_ack(&mut self, vm: usize) {
        if self.vms[vm].agent.is_none() || !self.is_ack_outdated(vm) {
            return;
        }
        self.change_state_file(vm, |node| {
            let ack = node.notice.get().map(|notice| Ack {
                id: notice.id.clone(),
                result: AckResult::Down,
                message: None,
                time: None,
            });
            node.ack = ack.into();
        });
    }
}
