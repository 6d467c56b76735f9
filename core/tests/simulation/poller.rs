//! An agent's polls of the metadata service.
//!
//! A real agent polls for ever. To save time, this one pauses after two good replies that follow
//! the last change of the events or of its Node's notice.

use lastcall_core::agent::Input;

use crate::events::Document;
use crate::world::World;

/// A slower reply does not count towards the pause, since the next one may correct its deadline.
const QUICK_REPLY: u64 = 50;

#[derive(Default)]
pub struct Poller {
    /// Without instance metadata, the agent learns its VM's name from the Node.
    pub has_instance_metadata: bool,
    is_running: bool,
    replies_until_pause: u32,
    newest_reply: u64,
}

impl World {
    pub fn on_document_changed(&mut self) {
        for vm in 0..self.vms.len() {
            let delay = self.rng.u64(..1000);
            self.resume_polling(vm, delay);
        }
    }

    pub fn resume_polling(&mut self, vm: usize, delay: u64) {
        let Some(agent) = &mut self.vms[vm].agent else {
            return;
        };
        agent.poller.replies_until_pause = 2;
        if !std::mem::replace(&mut agent.poller.is_running, true) {
            let epoch = agent.epoch;
            self.after(delay, move |world| world.poll_imds(vm, epoch));
        }
    }

    fn poll_imds(&mut self, vm: usize, epoch: u64) {
        let Some(agent) = self.agent_mut(vm, epoch) else {
            return;
        };
        agent.poller.is_running = agent.poller.replies_until_pause > 0;
        if !agent.poller.is_running {
            return;
        }
        self.after(1000, move |world| world.poll_imds(vm, epoch));
        let serve = |world: &mut Self| {
            let mut document = world.document();
            if world.unlucky() {
                document.incomplete = document.events.pop().is_some();
            }
            document
        };
        self.request(self.vms[vm].imds, serve, move |world, reply| {
            if let Some(document) = reply {
                world.on_document(vm, epoch, &document);
            }
        });
    }

    fn on_document(&mut self, vm: usize, epoch: u64, document: &Document) {
        let now = self.now;
        let Some(agent) = self.agent_mut(vm, epoch) else {
            return;
        };
        let poller = &mut agent.poller;
        // The poller drops a reply that a later one has overtaken.
        if document.written_at < poller.newest_reply {
            return;
        }
        poller.newest_reply = document.written_at;
        let knows_name = poller.has_instance_metadata || agent.machine.node().is_some();
        if !knows_name && !document.events.is_empty() {
            return self.set_alarm(vm, epoch, now);
        }
        if !document.incomplete && knows_name && now - document.written_at < QUICK_REPLY {
            poller.replies_until_pause = poller.replies_until_pause.saturating_sub(1);
        }
        agent.told.on_document(vm, document);
        self.tell_agent(vm, epoch, Input::Warnings(document.to_warnings(vm)));
    }
}
