//! Keeps `lastcall/events` on the Node, so that people and the controller see what is coming.
//!
//! This is a write of its own, so that neither its refusal nor its delay can hold up a mark.

use std::time::Duration;

use super::input::WriteError;
use crate::action::{Action, Observation, Step};
use crate::protocol::{ComingEvent, ComingEvents, Edit, Node};
use crate::time::Moment;

/// Every watcher of Nodes receives the list.
const MAX_EVENTS: usize = 16;
/// The pause after each write, which bounds a tug of war with another writer.
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Default)]
pub struct Announcer {
    in_flight: bool,
    failures: u32,
    next_write: Moment,
}

impl Announcer {
    pub fn poll(&mut self, step: &mut Step, node: &Node, mut events: Vec<ComingEvent>) {
        events.sort_by_key(|event| event.deadline);
        events.truncate(MAX_EVENTS);
        let wanted = (!events.is_empty()).then_some(ComingEvents { events });
        let is_current = match &wanted {
            Some(wanted) => node.events.get() == Some(wanted),
            None => node.events.is_absent(),
        };
        if !is_current && !self.in_flight && step.reached(self.next_write) {
            self.in_flight = true;
            let mut edit = Edit::of(node);
            edit.events = Some(wanted);
            step.act(Action::Announce(edit.into()));
        }
    }

    /// Takes in the result of a write, and gives what is worth reporting of it.
    pub fn on_written(&mut self, now: Moment, error: Option<&WriteError>) -> Option<Observation> {
        self.in_flight = false;
        let Some(WriteError::Refused(why) | WriteError::Failed(why)) = error else {
            self.failures = 0;
            self.next_write = now + PAUSE;
            return None;
        };
        self.failures = self.failures.saturating_add(1);
        self.next_write = now + (PAUSE * (1 << self.failures.min(8))).min(LONGEST_RETRY);
        let message = format!("{why}; coming events are not shown, and no turn can be given");
        (self.failures == 1).then_some(Observation::WriteFailed(message))
    }
}
