//! The format of `state.json`: the notice and the ack, as they would stand on a Node.

use lastcall_core::protocol::{Ack, Notice};
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
pub const MAX_BYTES: usize = 256 * 1024;

/// The whole file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub v: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<Notice>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ack: Option<Ack>,
}

/// Reads the file, or says what is wrong with it.
pub fn parse(bytes: &[u8]) -> Result<State, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("it is longer than {} KiB", MAX_BYTES / 1024));
    }
    // The JSON goes by way of a tree, so that the limit of 128 levels holds for unknown fields too.
    let state = serde_json::from_str(&lastcall_core::decode::decode(bytes)?)
        .and_then(serde_json::from_value);
    state.map_err(|error| lastcall_core::text::clip(&error.to_string(), 200))
}
