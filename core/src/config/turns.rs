//! The codecs of the keys for turns and advisories.

use serde_json::{Value, json};

use super::codec::Codec;
use super::error::Result;
use super::node::Node;
use super::settings::{EventAction, NodeCount};
use crate::maintenance_window::MaintenanceWindow;

impl Codec for MaintenanceWindow {
    type Value = Self;

    fn read(node: &Node) -> Result<Self> {
        let text = node.text("a window such as `Sat,Sun 02:00-05:00 Europe/Berlin`")?;
        text.parse().map_err(|why: String| node.error(why))
    }

    fn show(window: &Self) -> Value {
        window.to_string().into()
    }

    fn schema() -> Value {
        json!({"type": "string"})
    }
}

impl Codec for NodeCount {
    type Value = Self;

    fn read(node: &Node) -> Result<Self> {
        let what = "a number of nodes such as 2, or a percentage such as 10%";
        let text = node.text(what)?;
        let count = match text.strip_suffix('%') {
            Some(number) => {
                let percent = number.trim().parse().ok();
                percent.filter(|n| *n <= 100).map(Self::Percent)
            }
            None => text.parse().ok().map(Self::Nodes),
        };
        count.ok_or_else(|| node.expected(what))
    }

    fn show(count: &Self) -> Value {
        match count {
            Self::Nodes(nodes) => (*nodes).into(),
            Self::Percent(percent) => format!("{percent}%").into(),
        }
    }

    fn schema() -> Value {
        json!({"type": ["integer", "string"], "pattern": "^[0-9]+%?$", "minimum": 0})
    }
}

/// The `action` of an event that has a deadline, for which preparing alone would be too little.
pub(super) struct DrainOrIgnore;

impl Codec for DrainOrIgnore {
    type Value = EventAction;

    fn read(node: &Node) -> Result<EventAction> {
        let action = EventAction::read(node).ok();
        let allowed = action.filter(|action| *action != EventAction::Prepare);
        allowed.ok_or_else(|| node.expected("one of drain, ignore"))
    }

    fn show(action: &EventAction) -> Value {
        EventAction::show(action)
    }

    fn schema() -> Value {
        json!({"enum": ["drain", "ignore"]})
    }
}
