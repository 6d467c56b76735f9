//! One node during a pass: what it asks for, and the turn that it is to have.

use jiff::Timestamp;

use crate::protocol::{ADVISORY_ID, ComingEvent, Node, Turn, TurnState, TurnWait};

pub struct Seat<'a> {
    pub node: &'a Node,
    pub turn: Option<Turn>,
    pub now: Timestamp,
}

impl<'a> Seat<'a> {
    pub fn new(node: &'a Node, turn: Option<Turn>, now: Timestamp) -> Self {
        Self { node, turn, now }
    }

    /// The event with this id, unless its deadline has passed. A dead agent never takes one off.
    pub fn listed(&self, id: &str) -> Option<&'a ComingEvent> {
        let event = self.node.events.get()?.find(id);
        event.filter(|event| self.now < event.deadline)
    }

    /// The event that the node asks a turn for. That is the one whose turn it has, or else an
    /// advisory, or else the earliest.
    pub fn request(&self) -> Option<&'a ComingEvent> {
        if let Some(turn) = self.granted() {
            return self.listed(&turn.event_id).filter(|event| event.wants_turn);
        }
        let events = self.node.events.get()?.events.iter();
        events
            .filter(|event| event.wants_turn && self.now < event.deadline)
            .min_by_key(|event| (!is_advisory(&event.id), event.deadline))
    }

    pub fn granted(&self) -> Option<&Turn> {
        self.turn.as_ref().filter(|turn| turn.is_granted())
    }

    pub fn is_in(&self, state: TurnState) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.state == state)
    }

    /// Moves the node to `state`, for the event that it asks a turn for.
    pub fn enter(&mut self, state: TurnState, until: Option<Timestamp>) -> Option<&mut Turn> {
        let event = self.request()?;
        let before = self.turn.take().filter(|turn| turn.is_for(&event.id));
        let unchanged = before.as_ref().filter(|turn| turn.state == state);
        Some(self.turn.insert(Turn {
            event_id: event.id.clone(),
            state,
            since: unchanged.map_or(whole_seconds(self.now), |turn| turn.since),
            until: until.map(whole_seconds),
            waits_for: None,
            message: None,
            failures: before.map_or(0, |turn| turn.failures),
        }))
    }

    pub fn wait(&mut self, reason: TurnWait, message: &str) {
        let until = self
            .request()
            .map(|event| event.drain_at.unwrap_or(event.deadline));
        if let Some(turn) = self.enter(TurnState::Waiting, until) {
            turn.waits_for = Some(reason);
            turn.message = Some(message.into());
        }
    }
}

pub fn is_advisory(event_id: &str) -> bool {
    event_id.eq_ignore_ascii_case(ADVISORY_ID)
}

fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
