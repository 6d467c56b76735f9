//! Carries out an agent's actions, and sends it their results.

use lastcall_core::action::Action;
use lastcall_core::agent::{Input, WriteError};
use lastcall_core::pod::Verb;
use lastcall_core::protocol::{Edit, Node};

use crate::volumes::handle_of;
use crate::world::{World, ms};

impl World {
    pub fn perform(&mut self, vm: usize, epoch: u64, action: Action) {
        match action {
            Action::Write(edit) if self.vms[vm].is_plain() => self.write_file(vm, epoch, edit),
            Action::Write(edit) => self.write_node(vm, epoch, edit, Input::Written),
            Action::Announce(edit) => self.write_node(vm, epoch, edit, Input::Announced),
            Action::Evict(request) => self.send_pod_request(vm, epoch, request, Verb::Evict),
            Action::Delete(request) => self.send_pod_request(vm, epoch, request, Verb::Delete),
            Action::CancelRequests(uid) => self.cancel_pod_requests(vm, epoch, &uid),
            Action::ResolveClaim(claim) => self.resolve_claim(vm, epoch, claim),
            Action::Run { task, limit } => self.run_task(vm, task, ms(limit)),
            Action::AbortTasks => self.abort_commands(vm),
            Action::Undo(task) => self.undo_task(vm, task),
            Action::Approve(id) => self.approve(vm, epoch, id),
            Action::ReleaseLock if self.vms[vm].shutdown().is_some() => {
                self.agent_mut(vm, epoch).unwrap().holds_lock = false;
                self.lock_dropped(vm);
            }
            _ => {}
        }
    }

    fn write_file(&mut self, vm: usize, epoch: u64, edit: Box<Edit>) {
        self.within(20, move |world| {
            if world.agent_mut(vm, epoch).is_some() {
                let result = world.edit_state_file(vm, &edit);
                world.tell_agent(vm, epoch, Input::Written(result));
            }
        });
    }

    fn write_node(
        &mut self,
        vm: usize,
        epoch: u64,
        edit: Box<Edit>,
        answer: fn(Result<Node, WriteError>) -> Input,
    ) {
        let uid = edit.uid.clone();
        let serve = move |world: &mut Self| world.edit_node(vm, &edit);
        self.request(self.vms[vm].api, serve, move |world, reply| {
            let result = match reply {
                None => Err(WriteError::Failed("timed out".into())),
                Some(Ok(node)) => Ok(node),
                Some(Err(node)) => {
                    let uid = uid.clone();
                    let found = node.map(|node| *node);
                    world.tell_agent(vm, epoch, Input::NodeInPlaceOf { uid, found });
                    Err(WriteError::Conflict)
                }
            };
            world.tell_agent(vm, epoch, answer(result));
        });
    }

    fn resolve_claim(&mut self, vm: usize, epoch: u64, claim: String) {
        let found = handle_of(&claim);
        let serve = |_: &mut Self| found;
        self.request(self.vms[vm].api, serve, move |world, reply| {
            let claim = claim.clone();
            let handle = reply.flatten();
            world.tell_agent(vm, epoch, Input::Claim { claim, handle });
        });
    }

    fn approve(&mut self, vm: usize, epoch: u64, id: String) {
        let approved = id.clone();
        let serve = move |world: &mut Self| world.start_event(&approved);
        self.request(self.vms[vm].imds, serve, move |world, reply| {
            let id = id.clone();
            let accepted = reply.is_some();
            world.tell_agent(vm, epoch, Input::ApprovalEnded { id, accepted });
        });
    }
}
