//! A taint on a Node.

use serde::{Deserialize, Serialize};

use super::DRAINING;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    /// Taints are written as one list, so the other writers' fields must survive the round trip.
    #[serde(flatten)]
    pub rest: serde_json::Map<String, serde_json::Value>,
}

impl Taint {
    pub(super) fn is_draining(&self) -> bool {
        self.key == DRAINING && self.effect == "NoSchedule"
    }
}
