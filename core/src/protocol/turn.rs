//! The `lastcall/turn` annotation: the controller's answer to an event that asks for a turn.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// Where one node stands in the queue. Only the controller writes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub event_id: String,
    pub state: TurnState,
    /// When the node entered this state.
    pub since: Timestamp,
    /// The latest time of this state. A waiting node then drains with no turn, and a draining one
    /// gives its turn up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<TurnWait>,
    /// The same for people, with any details.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// How many turns the node has given up for this event.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub failures: u32,
}

impl Turn {
    pub fn parse(text: &str) -> Result<Self, String> {
        super::annotation::parse(text)
    }

    pub fn is_for(&self, event_id: &str) -> bool {
        self.event_id.eq_ignore_ascii_case(event_id)
    }

    /// Whether the node has the turn, and is not just waiting for it.
    pub fn is_granted(&self) -> bool {
        matches!(self.state, TurnState::Draining | TurnState::Approved)
    }
}

/// One line for logs and Events.
impl std::fmt::Display for Turn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self.state {
            TurnState::Waiting | TurnState::Unknown => "waits for its turn",
            TurnState::Draining => "has its turn",
            TurnState::Approved => "has drained, so its event may be approved",
        })?;
        if let Some(until) = self.until {
            write!(f, ", until {until} at the latest")?;
        }
        match &self.message {
            Some(message) => write!(f, ": {}", crate::text::printable(message)),
            None => Ok(()),
        }
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum TurnState {
    Waiting,
    /// The agent drains now. The controller may still take the turn back.
    Draining,
    /// Every VM of the event has drained, so the agent approves it. This is never taken back.
    Approved,
    /// A later release wrote a value that this one does not know. It grants nothing.
    #[serde(other)]
    Unknown,
}

/// Why a node has no turn yet.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum TurnWait {
    /// The event's `window` is closed.
    Window,
    /// As many nodes as may go at once have a turn.
    OtherNodes,
    /// The event also names VMs that do not ask for a turn.
    OtherVms,
    NotReady,
    /// The control plane would lose its quorum.
    Quorum,
    /// A zone would lose a Service's last endpoint.
    ZoneEndpoints,
    /// The node could not drain in its last turn.
    Retry,
    /// A later release wrote a value that this one does not know.
    #[serde(other)]
    Unknown,
}
