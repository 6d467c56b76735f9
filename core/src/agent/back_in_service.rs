//! When the node goes back into service: only on evidence that its warnings are over.
//!
//! What a restore may remove is in [`crate::protocol`].

use super::AgentState;
use super::options::Mode;
use crate::action::Step;
use crate::protocol::{Notice, OwnMarks, Source};

impl AgentState {
    /// Undoes the tasks and then removes the marks, once no warning calls for a drain.
    pub(super) fn restore(&mut self, step: &mut Step) {
        self.remove_leftover_marks(step);
        if let Some(node) = &self.seen.node {
            self.undo.on_node(step, node);
            // The controller removes an expired notice, and that is no person's decision.
            let can_expire = node.notice.get().is_some_and(|n| n.expires.is_some());
            if can_expire && !self.options.standalone {
                self.undo.outlast_notice();
            }
        }
        self.take_over_unlisted_tasks(step);
        let on_node = self.seen.notice().cloned();
        let is_replaced = on_node.as_ref().is_some_and(|n| !self.is_last_drain(n));
        let own = self.last_drain.clone().filter(|_| !is_replaced);
        let is_over = match (&own, &on_node) {
            (Some(own), _) => self.warnings.are_over(&own.event_ids),
            (None, Some(notice)) => self.foreign_notice_is_over(step, notice),
            // A person has removed the notice whose tasks this agent had begun to undo.
            (None, None) => !self.undo.is_empty(),
        };
        // An agent that is told to stop changes nothing more, but a simulation cleans up first.
        let is_leaving = self.exit.is_requested() && self.options.mode == Mode::Live;
        if !is_over || (is_leaving && self.undo.is_empty()) {
            return;
        }
        if let Some(notice) = on_node.as_ref().filter(|_| is_replaced) {
            self.inherit_tasks(step, notice);
        }
        let config = self.tasks();
        self.undo.poll(step, &config, !self.exit.is_requested());

        let (Some(node), Some(found)) = (&self.seen.node, on_node) else {
            return;
        };
        // The outcome goes on the Node first, for the controller's record. So does what is left to
        // undo, for the next agent should this one be killed.
        let mut final_notice = own.unwrap_or_else(|| found.clone());
        final_notice.added = found.added.clone();
        final_notice.added.tasks = self.undo.names();
        self.hand_over_failures(step, &found, &mut final_notice);
        if final_notice != found {
            self.marks.write_notice(step, node, final_notice);
        } else if self.undo.is_empty() {
            self.undo.on_own_removal(node);
            self.marks.restore(step, node);
        }
    }

    /// An earlier agent's tasks have no notice if it could not write one, or if someone has removed it.
    fn take_over_unlisted_tasks(&mut self, step: &mut Step) {
        let has_no_notice = self.seen.node.is_some() && self.seen.notice().is_none();
        if has_no_notice
            && self.has_tasks_left_behind()
            && !self.exit.is_requested()
            && self.warnings.are_all_over(&mut step.alarm)
        {
            self.take_over_journal();
        }
    }

    /// Marks outlive their notice if a person removes only that, or if another drainer still needed
    /// the cordon at the restore.
    fn remove_leftover_marks(&mut self, step: &mut Step) {
        if let Some(node) = &self.seen.node
            && node.notice.is_absent()
            && node.own_marks != OwnMarks::default()
            && self.options.mode == Mode::Live
            && !self.exit.is_requested()
            && self.undo.is_empty()
            && self.warnings.are_all_over(&mut step.alarm)
        {
            self.marks.restore(step, node);
        }
    }

    fn foreign_notice_is_over(&self, step: &mut Step, notice: &Notice) -> bool {
        if self.options.mode != Mode::Live || !self.warnings.are_over(&notice.event_ids) {
            return false;
        }
        match notice.expires {
            Some(expires) => step.reached(step.now.moment_of(expires)),
            None => matches!(notice.source, Source::Imds | Source::Logind),
        }
    }
}
