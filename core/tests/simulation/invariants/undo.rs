//! Units and commands are undone last first, and the agent is out of service until all are.

use lastcall_core::task::Task;

use crate::tasks::Effect;
use crate::world::World;

impl World {
    pub(super) fn check_undo_order(&mut self, vm: usize, task: &Task) {
        let tasks = &self.vms[vm].tasks;
        let Some(index) = tasks.position(&task.name) else {
            return;
        };
        // An undo that has failed is retried after the others, so that it cannot block them.
        let last_run = tasks.effects[index].runs.end();
        let goes_first = |other: &&Effect| other.runs.start() > last_run && !other.undo_has_failed;
        if let Some(later) = tasks.effects.iter().find(goes_first) {
            panic!("[undo order] {} goes before {later:?}", task.name);
        }
        if tasks.effects.len() > 1 {
            self.count("one of several undone");
        }
    }

    /// Only a person gives up an undo, by removing the notice after the undo has failed.
    pub(super) fn check_given_up(&mut self, vm: usize, name: &str) {
        let this = &mut self.vms[vm];
        if let Some(index) = this.tasks.position(name) {
            let effect = this.tasks.effects.remove(index);
            let is_allowed = this.restored_by_hand && effect.undo_has_failed;
            assert!(is_allowed, "[never undone] vm {vm} gives up {effect:?}");
        }
    }

    pub(super) fn check_out_of_service_until_undone(&mut self, vm: usize) {
        let this = &mut self.vms[vm];
        let machine = &this.agent.as_ref().unwrap().machine;
        // An agent that drains answers for all that the notice on its Node lists.
        let notice = machine.node().and_then(|node| node.notice.get());
        if let Some(notice) = notice.filter(|_| machine.deadline().is_some()) {
            this.tasks.on_taken_over(&notice.added.tasks);
        }
        if let Some(effect) = this.tasks.effects.iter().find(|effect| effect.is_known) {
            assert!(
                machine.is_out_of_service(),
                "[in service early] vm {vm} has {effect:?}"
            );
        }
    }
}
