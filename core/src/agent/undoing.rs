//! How the undo stack meets the rest of the agent: its drains, its exit and its loop.

use super::AgentState;
use super::input::UndoResult;
use super::options::Mode;
use crate::action::{Exit, Observation, Step};
use crate::journal::{Journal, TaskRun};
use crate::protocol::Notice;
use crate::task::{Task, environment};
use crate::time::Moment;

impl AgentState {
    /// What has really been run. The loop saves it before it carries out a run.
    pub fn journal(&self) -> &Journal {
        self.undo.journal()
    }

    /// The run that the last `Action::Undo` reverses, with its environment and its dependents.
    pub fn undo_in_flight(&self) -> Option<&TaskRun> {
        self.undo.in_flight()
    }

    /// The task's name and the last error, for each undo that has failed and has not worked since.
    pub fn failed_undos(&self) -> impl Iterator<Item = (&str, &str)> {
        self.undo.failures()
    }

    /// Puts the tasks that the drain has just started on the stack.
    pub(super) fn record_tasks(&mut self, started: &[Task]) {
        self.take_over_journal();
        let Some(drain) = &self.drain else { return };
        self.undo.on_listed_in(&drain.id);
        for task in started {
            let Some(notice) = self.outline() else { return };
            let environment = environment(&notice, self.event_id());
            self.undo.on_task_started(task, &notice.id, environment);
        }
    }

    /// Takes over what another agent's notice has left to undo.
    pub(super) fn inherit_tasks(&mut self, step: &mut Step, notice: &Notice) {
        self.take_over_journal();
        for name in self.undo.inherit(notice, &self.tasks()) {
            step.emit(Observation::CannotUndo(name));
        }
    }

    /// Takes over what an earlier agent ran, whether or not a notice lists it.
    pub(super) fn take_over_journal(&mut self) {
        if self.has_tasks_left_behind() {
            self.undo.take_over_left_behind();
        }
    }

    /// What a simulation leaves behind is the service's to undo.
    pub(super) fn has_tasks_left_behind(&self) -> bool {
        self.options.mode == Mode::Live && self.undo.left_behind().next().is_some()
    }

    pub(super) fn on_undo_ended(&mut self, now: Moment, result: UndoResult) {
        if matches!(result, UndoResult::Failed(_)) && self.exit.is_requested() {
            self.exit.request(Exit::Unclean);
        }
        let observation = self.undo.on_undo_ended(now, result);
        self.observations.extend(observation);
    }

    /// A simulation retries nothing. Its notice expires at once, so that the service takes over.
    pub(super) fn hand_over_failures(&self, step: &Step, found: &Notice, next: &mut Notice) {
        if self.options.mode == Mode::Simulation && self.undo.only_failures_remain() {
            next.expires = found.expires.map(|expires| expires.min(step.now.wall));
        }
    }
}
