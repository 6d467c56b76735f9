//! What must hold. Each invariant is checked at every step that could break it, against what really
//! happened and what the process had been told.
//!
//! A failure starts with the invariant's name in square brackets, which `breaks.txt` refers to.

mod approval;
mod controller;
mod deadlines;
mod events;
mod lock;
mod marks;
mod pod_requests;
mod recovery;
pub mod turns;
mod undo;
mod verdict;

use lastcall_core::action::{Action, Observation};

use crate::world::World;

impl World {
    /// Judges an agent's action, before it is carried out.
    pub fn check_action(&mut self, vm: usize, action: &Action) {
        match action {
            Action::ReleaseLock => self.check_release(vm),
            Action::Evict(request) => self.check_eviction(vm, request),
            Action::Delete(request) => self.check_delete(vm, request),
            Action::Approve(id) => self.check_approval(vm, id),
            Action::Undo(task) => self.check_undo_order(vm, task),
            Action::Emit(Observation::DrainFinished(report)) => self.check_verdict(vm, report),
            Action::Emit(Observation::Stopping { item, .. }) => self.check_stopped_by(vm, item),
            Action::Emit(Observation::UndoGivenUp(name)) => self.check_given_up(vm, name),
            _ => {}
        }
    }

    /// Judges the state in which a poll has left an agent.
    pub fn check_after_poll(&mut self, vm: usize) {
        self.check_held_lock(vm);
        self.check_requests_in_flight(vm);
        self.check_drain_is_needed(vm);
        self.check_due_events(vm);
        self.check_holds(vm);
        self.check_out_of_service_until_undone(vm);
    }
}
