//! The HTTP settings and limits that requests to ARM and requests for tokens share.

use std::time::Duration;

use lastcall_core::balancer::{ArmError, ArmErrorKind};
use lastcall_core::text::causes;

use super::json::{MAX_BYTES, too_long};

/// A read that hangs must leave time for another inside a Spot notice.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("lastcall/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(3))
        .timeout(READ_TIMEOUT)
}

/// Reads a reply's body, up to the size limit.
pub async fn read(mut reply: reqwest::Response) -> Result<Vec<u8>, ArmError> {
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(unreachable)? {
        if body.len() + chunk.len() > MAX_BYTES {
            return Err(too_long());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub fn unreachable(error: reqwest::Error) -> ArmError {
    let why = causes(&error.without_url());
    ArmError::new(
        ArmErrorKind::Unavailable,
        format!("cannot reach Azure: {why}"),
    )
}
