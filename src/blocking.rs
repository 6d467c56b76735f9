//! Keeps a disk that does not answer from stopping the one thread that drains.

use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(5);

/// Runs `work` on another thread. Returns `None` if it takes longer than `LIMIT`; the thread is
/// then left to finish alone.
pub async fn with_timeout<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let done = tokio::time::timeout(LIMIT, tokio::task::spawn_blocking(work));
    done.await.ok()?.ok()
}
