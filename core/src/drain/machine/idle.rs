//! The machine while no notice is live: the way back.

use super::{Machine, Mode};
use crate::drain::{Action, News, Step, tasks};
use crate::protocol::{Notice, Outcome, Source};

impl Machine {
    pub(super) fn wind_down(&mut self, step: &mut Step) {
        self.close_drain(step);
        let on_node = self.view.notice().cloned();
        let own =
            (self.last.clone()).filter(|last| on_node.as_ref().is_none_or(|n| n.id == last.id));
        let over = match (&own, &on_node) {
            (Some(own), _) => self.notices.are_over(&own.event_ids),
            (None, Some(notice)) => self.may_clear(step, notice),
            (None, None) => false,
        };
        // An agent that is told to stop changes nothing, but a simulation cleans up first.
        let leaving = self.leaving.is_some() && self.me.mode == Mode::Live;
        if !over || (leaving && self.owed.is_empty()) {
            return;
        }
        if let Some(notice) = on_node.as_ref().filter(|_| own.is_none()) {
            self.inherit_tasks(notice);
        }
        self.undo_next(step);

        let (Some(node), Some(found)) = (&self.view.node, on_node) else {
            return;
        };
        // The outcome goes on the Node first, for the controller's record. So does what is left to
        // undo, for the next agent should this one be killed.
        let mut last_word = own.unwrap_or(found.clone());
        last_word.added = found.added.clone();
        last_word.added.tasks = self.owed.clone();
        if last_word != found {
            self.writer.annotate(step, node, last_word);
        } else if self.owed.is_empty() {
            self.writer.restore(step, node);
        }
    }

    fn close_drain(&mut self, step: &mut Step) {
        let Some(drain) = &mut self.drain else { return };
        if drain.finished.is_none() {
            drain.finish(step.now.mono, Outcome::Cancelled, Vec::new());
            self.on_finished(step);
        }
        step.act(Action::AbortTasks);
        self.last = self.notice();
        (self.drain, self.powered_off) = (None, false);
    }

    /// Whether there is evidence that someone else's notice is over.
    fn may_clear(&self, step: &mut Step, notice: &Notice) -> bool {
        let no_drain_needed =
            self.me.mode == Mode::Live && self.notices.are_over(&notice.event_ids);
        no_drain_needed
            && match notice.expires {
                Some(expires) => step.reached(step.now.moment_of(expires)),
                None => matches!(notice.source, Source::Imds | Source::Logind),
            }
    }

    pub(super) fn inherit_tasks(&mut self, notice: &Notice) {
        let own = self.last.as_ref().is_some_and(|last| last.id == notice.id);
        if !own && self.inherited.replace(notice.id.clone()).as_ref() != Some(&notice.id) {
            self.owed_if_active
                .retain(|unit| !notice.added.tasks.contains(unit));
            self.owed.retain(|task| !notice.added.tasks.contains(task));
            self.owed.splice(..0, notice.added.tasks.iter().cloned());
        }
    }

    pub(super) fn on_undone(&mut self, name: &str) {
        self.undoing = false;
        // A drain that began meanwhile owes it again.
        if self.item(name).is_none_or(|item| item.asked.is_none()) {
            self.owed.retain(|owed| owed != name);
        }
    }

    /// One at a time, last first.
    fn undo_next(&mut self, step: &mut Step) {
        // A unit that was only just asked may yet turn out not to have been running.
        while let Some(name) = self.owed.last().filter(|_| !self.undoing) {
            if self.owed_if_active.contains(name) {
                return;
            }
            let known = if self.me.runs_tasks() {
                tasks(&self.settings)
            } else {
                vec![]
            };
            match known.into_iter().find(|task| task.name == *name) {
                Some(task) => {
                    self.undoing = true;
                    step.act(Action::Undo(task));
                }
                None => step
                    .actions
                    .extend(self.owed.pop().map(News::CannotUndo).map(Action::Tell)),
            }
        }
    }
}
