//! Lists a page at a time, so that neither side ever holds a large cluster's full objects.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::{ApiError, Kube};
use super::page::Position;

const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// This is far more than etcd can hold, and ends a list that a broken proxy would never end.
const MAX_PAGES: usize = 10_000;
const MAX_RETRIES: u32 = 3;

#[derive(Deserialize)]
struct Page<W> {
    #[serde(default)]
    metadata: Position,
    items: Option<Vec<W>>,
}

/// Everything at `path`, which may have a query. Each item is parsed as `W` and kept as `V`.
pub async fn list<W: DeserializeOwned, V: From<W>>(
    kube: &Kube,
    path: &str,
) -> Result<Vec<V>, ApiError> {
    for_each(kube, path, |all: &mut Vec<V>, item: W| {
        all.push(item.into())
    })
    .await
}

/// The same, with `add` to say what is kept of each item.
pub async fn for_each<W: DeserializeOwned, C: Default>(
    kube: &Kube,
    path: &str,
    add: impl Fn(&mut C, W),
) -> Result<C, ApiError> {
    let kube = kube.with_timeout(PAGE_TIMEOUT);
    let joiner = if path.contains('?') { '&' } else { '?' };
    let mut all = C::default();
    let mut position = Position::default();
    let mut retries = 0;
    for _ in 0..MAX_PAGES {
        let url = format!("{path}{joiner}{}", position.page_query());
        match kube.get::<Page<W>>(&url).await {
            Ok(page) => {
                for item in page.items.into_iter().flatten() {
                    add(&mut all, item);
                }
                position = page.metadata;
                if !position.has_next_page() {
                    return Ok(all);
                }
            }
            Err(error) if retries == MAX_RETRIES => return Err(error),
            // The snapshot that the pages came from has expired.
            Err(error) if error.is(410) => {
                all = C::default();
                position = Position::default();
                retries += 1;
            }
            Err(error) if matches!(error.status, Some(429 | 500 | 502..=504)) => {
                tokio::time::sleep(Duration::from_millis(250 << retries)).await;
                retries += 1;
            }
            Err(error) => return Err(error),
        }
    }
    let message = format!("the list at {path} does not end");
    Err(ApiError::unanswered(message))
}
