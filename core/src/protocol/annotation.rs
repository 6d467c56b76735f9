//! Parses an annotation that anyone may have filled with anything.

use serde::de::DeserializeOwned;

/// The longest annotation that is read. Nesting is limited to 128 levels by the JSON parser.
const MAX_BYTES: usize = 128 * 1024;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {} KiB", MAX_BYTES / 1024));
    }
    // The text goes through a tree, since the parser does not count the levels of a field that it skips.
    let parsed = serde_json::from_str(text).and_then(serde_json::from_value);
    parsed.map_err(|error| crate::text::clip(&error.to_string(), 200))
}
