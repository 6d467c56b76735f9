//! The HTTP settings and limits that requests to ARM and requests for tokens share.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lastcall_core::balancer::{ArmError, ArmErrorKind};
use lastcall_core::text::causes;
use tokio::time::timeout;

use super::json::{MAX_BYTES, too_long};

/// A read that hangs must leave time for another inside a Spot notice.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// A request that is safe to repeat is sent again after this long with no reply.
const REPEAT_AFTER: Duration = Duration::from_secs(1);
const MAX_COPIES: usize = 3;
/// A body that stops arriving for this long is given up.
const STALLED_BODY: Duration = Duration::from_secs(2);

/// Sends a request that is safe to repeat. While it has no reply, copies go out on other
/// connections, and the first reply counts. So neither a dead connection nor a slow server defeats it.
pub async fn send_repeating(
    request: reqwest::RequestBuilder,
) -> reqwest::Result<reqwest::Response> {
    let mut open = FuturesUnordered::new();
    while open.len() + 1 < MAX_COPIES
        && let Some(copy) = request.try_clone()
    {
        open.push(copy.send());
        if let Ok(Some(reply)) = timeout(REPEAT_AFTER, open.next()).await {
            return reply;
        }
    }
    open.push(request.send());
    open.select_next_some().await
}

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
    let stalled = |_| ArmError::new(ArmErrorKind::Unavailable, "the reply stopped arriving");
    while let Some(chunk) = timeout(STALLED_BODY, reply.chunk())
        .await
        .map_err(stalled)?
        .map_err(unreachable)?
    {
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
