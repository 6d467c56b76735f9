//! Keeps a disk that does not answer from stopping the one thread that drains.

use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(5);

/// Does `work` on another thread. `None` if it takes too long.
pub async fn with_timeout<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let done = tokio::time::timeout(LIMIT, tokio::task::spawn_blocking(work));
    done.await.ok()?.ok()
}
