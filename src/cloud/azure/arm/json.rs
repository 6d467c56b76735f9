//! Parses the JSON of ARM's replies, within a size limit.

use lastcall_core::balancer::{ArmError, ArmErrorKind};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The longest body that is read: three times a NIC-based pool of 5,000 VMs. Nesting is limited to
/// 128 levels by the JSON parser.
pub const MAX_BYTES: usize = 16 << 20;

pub fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ArmError> {
    if body.len() > MAX_BYTES {
        return Err(too_long());
    }
    let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body);
    serde_json::from_slice(body).map_err(|error| {
        ArmError::new(
            ArmErrorKind::Unavailable,
            format!("unreadable reply: {error}"),
        )
    })
}

pub fn too_long() -> ArmError {
    let limit = MAX_BYTES >> 20;
    ArmError::new(
        ArmErrorKind::Refused,
        format!("the reply is longer than {limit} MiB"),
    )
}

/// Finds a field in any letter case, since some replies capitalise their keys.
pub fn field<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    let mut fields = value.as_object()?.iter();
    fields.find_map(|(name, value)| name.eq_ignore_ascii_case(key).then_some(value))
}
