//! The `lastcall/events` annotation: what the cloud has announced, before any drain has begun for it.

use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::notice::Reason;

/// The events that are coming to one node, earliest deadline first. Only the agent writes them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComingEvents {
    #[serde(default)]
    pub events: Vec<ComingEvent>,
}

impl ComingEvents {
    pub fn parse(text: &str) -> Result<Self, String> {
        super::annotation::parse(text)
    }

    pub fn find(&self, id: &str) -> Option<&ComingEvent> {
        let mut events = self.events.iter();
        events.find(|event| event.id.eq_ignore_ascii_case(id))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ComingEvent {
    pub id: String,
    pub reason: Reason,
    /// When the event starts, or when an advisory expires.
    pub deadline: Timestamp,
    /// When the agent drains, whatever the controller says. An event that it ignores has no such time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_at: Option<Timestamp>,
    /// The agent asks the controller for a [`Turn`](super::Turn).
    #[serde(default, skip_serializing_if = "Not::not")]
    pub wants_turn: bool,
    /// When a turn may start, as the node's settings spell it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<String>,
    /// How many VMs an approval would release, if that is more than this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vms: Option<usize>,
}

impl ComingEvent {
    /// An event that calls for no drain and asks for no turn.
    pub fn new(id: impl Into<String>, reason: Reason, deadline: Timestamp) -> Self {
        Self {
            id: id.into(),
            reason,
            deadline,
            drain_at: None,
            wants_turn: false,
            window: None,
            vms: None,
        }
    }
}
