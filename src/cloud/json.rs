//! Reads a metadata service's JSON field by field, so that one oddity costs as little as it can.

use jiff::Timestamp;
use serde_json::Value;

/// An Azure event that names all 100 VMs of a placement group is about 5 KiB. Nesting is limited to 128
/// levels by the JSON parser.
pub const MAX_REPLY_BYTES: usize = 1024 * 1024;
/// The ids of events are copied to the Node.
pub const MAX_ID_BYTES: usize = 128;

pub fn json(body: &[u8]) -> Result<Value, String> {
    if body.len() > MAX_REPLY_BYTES {
        return Err(format!("it is longer than {} KiB", MAX_REPLY_BYTES / 1024));
    }
    // A stray byte in one description must not hide every event.
    serde_json::from_str(&lastcall_core::decode::decode_lossy(body))
        .map_err(|error| error.to_string())
}

pub fn field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    let found = fields.find(|(name, _)| name.eq_ignore_ascii_case(key));
    found.map_or(&Value::Null, |(_, value)| value)
}

pub fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    field(object, key).as_str().unwrap_or_default().trim()
}

pub fn list<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    field(object, key).as_array().into_iter().flatten()
}

/// Reads RFC 3339, or RFC 1123 with or without its weekday.
pub fn time(text: &str) -> Option<Timestamp> {
    let parser = jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true);
    parser.parse_timestamp(text).or_else(|_| text.parse()).ok()
}
