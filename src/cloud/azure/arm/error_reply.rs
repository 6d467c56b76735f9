//! Reads Resource Manager's error replies.

use std::time::Duration;

use lastcall_core::balancer::{ArmError, ArmErrorKind};
use lastcall_core::text::clip;
use serde_json::Value;

use super::json::{field, json};

const DEFAULT_THROTTLE: Duration = Duration::from_secs(2);
/// Microsoft.Network counts requests over five minutes.
const MAX_THROTTLE: Duration = Duration::from_mins(5);

/// Reads a reply whose status is not a success.
pub fn from_reply(status: u16, retry_after: Option<&str>, body: &[u8]) -> ArmError {
    let body = json::<Value>(body).unwrap_or_default();
    let error = Envelope::read(&body);
    let kind = match status {
        404 => ArmErrorKind::NotFound,
        _ if error.is_conflict() => ArmErrorKind::Busy,
        409 if error.code.is_empty() || error.code == "Conflict" => ArmErrorKind::Busy,
        412 => ArmErrorKind::Busy,
        429 => {
            let seconds = retry_after.and_then(|text| text.trim().parse().ok());
            let wait = seconds.map_or(DEFAULT_THROTTLE, Duration::from_secs);
            ArmErrorKind::Throttled(wait.min(MAX_THROTTLE))
        }
        408 | 500.. => ArmErrorKind::Unavailable,
        _ => ArmErrorKind::Refused,
    };
    error.into_error(kind, &format!("HTTP {status}"))
}

/// Reads the body of an operation that ended as `Failed` or `Canceled`.
pub(super) fn from_operation(canceled: bool, body: &Value) -> ArmError {
    let error = Envelope::read(body);
    let passing = ["Internal", "Timeout", "TimedOut", "Unavailable"];
    let kind = if canceled || error.is_conflict() {
        ArmErrorKind::Busy
    } else if error.code.is_empty() || passing.iter().any(|part| error.code.contains(part)) {
        ArmErrorKind::Unavailable
    } else {
        ArmErrorKind::Refused
    };
    let ending = if canceled { "was canceled" } else { "failed" };
    error.into_error(kind, &format!("the operation {ending}"))
}

struct Envelope<'a> {
    code: &'a str,
    message: &'a str,
    details: Vec<&'a str>,
}

impl<'a> Envelope<'a> {
    fn read(body: &'a Value) -> Self {
        let error = field(body, "error").unwrap_or(body);
        let text = |value, key| field(value, key).and_then(Value::as_str);
        let details = field(error, "details").and_then(Value::as_array);
        Self {
            code: text(error, "code").unwrap_or_default(),
            message: text(error, "message").unwrap_or_default(),
            details: details
                .into_iter()
                .flatten()
                .filter_map(|detail| text(detail, "code"))
                .collect(),
        }
    }

    /// Whether another operation is in the way. Some such errors come as 429, but are not throttling.
    fn is_conflict(&self) -> bool {
        self.details.iter().chain([&self.code]).any(|code| {
            code.contains("AnotherOperation")
                || matches!(*code, "RetryableError" | "ReferencedResourceNotProvisioned")
        })
    }

    fn into_error(self, kind: ArmErrorKind, what: &str) -> ArmError {
        let codes = [self.code].into_iter().chain(self.details.first().copied());
        let codes: Vec<_> = codes.filter(|code| !code.is_empty()).collect();
        let mut message = if codes.is_empty() {
            what.to_owned()
        } else {
            format!("{} ({what})", codes.join(", "))
        };
        if !self.message.is_empty() {
            message = format!("{message}: {}", self.message);
        }
        ArmError {
            code: clip(self.code, 100),
            ..ArmError::new(kind, message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_gets_its_treatment() {
        let throttled = |seconds| ArmErrorKind::Throttled(Duration::from_secs(seconds));
        for (status, code, retry_after, kind) in [
            (404, "ResourceGroupNotFound", None, ArmErrorKind::NotFound),
            (403, "AuthorizationFailed", None, ArmErrorKind::Refused),
            (
                403,
                "LinkedAuthorizationFailed",
                None,
                ArmErrorKind::Refused,
            ),
            (400, "InvalidRequestFormat", None, ArmErrorKind::Refused),
            (409, "ScopeLocked", None, ArmErrorKind::Refused),
            (409, "AnotherOperationInProgress", None, ArmErrorKind::Busy),
            (412, "PreconditionFailed", None, ArmErrorKind::Busy),
            (
                429,
                "RetryableErrorDueToAnotherOperation",
                Some("10"),
                ArmErrorKind::Busy,
            ),
            (429, "RetryableError", Some("10"), ArmErrorKind::Busy),
            (429, "TooManyRequests", Some("7"), throttled(7)),
            (429, "TooManyRequests", Some("99999999999"), throttled(300)),
            (429, "", Some("soon"), throttled(2)),
            (503, "", None, ArmErrorKind::Unavailable),
        ] {
            for body in [
                format!(r#"{{"error": {{"code": "{code}", "message": "why"}}}}"#),
                format!(r#"{{"Error": {{"Code": "{code}", "Message": "why"}}}}"#),
            ] {
                let error = from_reply(status, retry_after, body.as_bytes());
                assert_eq!((error.kind, error.code.as_str()), (kind, code));
                assert!(error.message.ends_with(": why"), "{error}");
            }
        }
        assert_eq!(from_reply(502, None, b"<\xff").message, "HTTP 502");
    }
}
