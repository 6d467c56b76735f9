//! How turns and advisories meet the rest of the agent.
//!
//! A turn can only bring a drain forward. Nothing here is asked when a warning reaches its `lead`, so
//! no controller, dead or wrong, can make a drain late.

use std::time::Duration;

use super::AgentState;
use super::options::Mode;
use crate::action::Step;
use crate::protocol::{ADVISORY_ID, Stored, Turn, TurnState};
use crate::warning::ActiveWarning;

/// The controller takes a turn back at its `until`. The agent does so itself this much later, in case
/// there is no controller any more.
const ABANDONED_AFTER: Duration = Duration::from_mins(2);

impl AgentState {
    /// Brings the warnings in line with the turn on the Node. While that cannot be read, it stands.
    pub(super) fn follow_turn(&mut self, step: &mut Step) {
        let turn = match self.seen.node.as_ref().map(|node| &node.turn) {
            None | Some(Stored::Unreadable(_)) => return,
            Some(stored) => stored.get(),
        };
        let now = self.seen.cloud_now(step.now);
        let mut is_abandoned = |turn: &Turn| {
            let limit = turn
                .until
                .and_then(|at| at.checked_add(ABANDONED_AFTER).ok());
            let is_due = limit.is_none_or(|limit| step.reached(now.moment_of(limit)));
            turn.state == TurnState::Draining && is_due
        };
        let granted = turn.filter(|turn| turn.is_granted() && !is_abandoned(turn));
        self.has_advisory_turn = granted.is_some_and(|turn| turn.is_for(ADVISORY_ID));
        self.warnings.follow_turn(granted, &self.settings);
    }

    /// The advisory, if it calls for anything now. It gives way to `others`, which have deadlines.
    pub(super) fn active_advisory(
        &mut self,
        step: &mut Step,
        others: &[ActiveWarning],
    ) -> Option<ActiveWarning> {
        let at_risk = self.warnings.has_advisory() || self.node().is_some_and(|node| node.at_risk);
        let now = self.seen.cloud_now(step.now);
        self.advisory.follow(step, now, at_risk, &self.settings);
        if others.iter().any(|other| other.reason.ends_the_vm()) {
            self.advisory.end();
        }
        let is_allowed = self.options.standalone || self.has_advisory_turn;
        let is_alone = others.is_empty() && self.options.mode != Mode::Simulation;
        self.advisory
            .warning()
            .filter(|_| is_allowed && is_alone)
            .cloned()
    }

    /// Shows on the Node what is coming, once no mark is waiting to be written.
    pub(super) fn announce(&mut self, step: &mut Step) {
        let advisory = self.advisory.as_coming_event();
        let is_marking =
            self.marks.is_busy() || (self.drain.is_some() && !self.marks.is_confirmed());
        // Until the cloud has answered, an earlier agent's list is the best that there is.
        let knows = self.warnings.has_heard_from_cloud() || advisory.is_some();
        let may_write = self.options.mode == Mode::Live && !self.options.standalone;
        if let Some(node) = &self.seen.node
            && may_write
            && knows
            && !is_marking
        {
            let shown = node.events.get().into_iter().flat_map(|all| &all.events);
            let unheard =
                shown.filter(|it| it.id != ADVISORY_ID && !self.warnings.has_heard_of(&it.id));
            let events = self
                .warnings
                .coming(&self.settings)
                .chain(advisory)
                .chain(unheard.cloned());
            self.announcer.poll(step, node, events.collect());
        }
    }
}
