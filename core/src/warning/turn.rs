//! The warnings' side of turns: what is shown of an event that is still to come, and which has the turn.

use super::set::WarningSet;
use super::tracked::{TrackedWarning, WarningState};
use crate::config::Settings;
use crate::protocol::{ComingEvent, Turn, TurnState};

impl WarningSet {
    /// Takes in the turn that the node has, if any.
    pub fn follow_turn(&mut self, granted: Option<&Turn>, settings: &Settings) {
        for (id, tracked) in &mut self.events {
            // An approval may have been sent, and the cloud has no way to take one back.
            if tracked.turn != Some(TurnState::Approved) {
                let own = granted.filter(|turn| turn.is_for(id) && tracked.wants_turn(settings));
                tracked.turn = own.map(|turn| turn.state);
            }
        }
    }

    /// The events that have no drain yet, or that ask for a turn. The notice tells of the others.
    pub fn coming(&self, settings: &Settings) -> impl Iterator<Item = ComingEvent> {
        let events = self.events.values();
        events.filter_map(|tracked| tracked.as_coming_event(settings))
    }
}

impl TrackedWarning {
    fn as_coming_event(&self, settings: &Settings) -> Option<ComingEvent> {
        let warning = self.last_seen.as_ref().filter(|w| w.is_scheduled())?;
        let wants_turn = self.wants_turn(settings);
        let drain_at = match self.state {
            WarningState::Dismissed => None,
            WarningState::Waiting => self.lead_start(settings),
            _ if wants_turn => self.lead_start(settings),
            _ => return None,
        };
        let deadline = self.facts.deadline;
        let policy = settings.events.policy(self.facts.reason);
        // The monotonic clock cannot name a moment before the boot, and the wall clock can.
        let on_wall = |_| match policy.lead {
            Some(lead) => deadline.wall.checked_sub(lead).unwrap_or(deadline.wall),
            None => deadline.at(self.facts.since).wall,
        };
        // A person who asks for a restart is waiting for it now, and not for a quiet night.
        let window = policy.window.filter(|_| wants_turn && !warning.by_user);
        Some(ComingEvent {
            drain_at: drain_at.map(on_wall),
            wants_turn,
            window: window.map(|window| window.to_string()),
            vms: warning.shared_by,
            ..ComingEvent::new(&warning.id, self.facts.reason, deadline.wall)
        })
    }
}
