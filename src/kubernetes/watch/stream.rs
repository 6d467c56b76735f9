//! One list, and the watches that follow it, as JSON an object at a time.
//!
//! kube's watcher holds three copies of a whole page, which would be most of an agent's memory.

use std::collections::VecDeque;
use std::pin::Pin;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, StreamExt};
use lastcall_core::text::{causes, segment};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};

use super::list_splitter::ListSplitter;
use crate::kubernetes::client::ApiError;
use crate::kubernetes::page::Position;

/// This limit is many times what etcd stores.
const LARGEST_OBJECT: usize = 16 << 20;
/// A watch that is silent for this long past its end is dead.
const OVERDUE: Duration = Duration::from_secs(5);
const WATCH_AT_MOST_EVERY: Duration = Duration::from_millis(250);

pub enum Event {
    /// An object of the list.
    Item(Vec<u8>),
    /// The list is complete.
    Listed,
    /// A watch's line, whose `object` is the object.
    Applied(Vec<u8>),
    Deleted(Vec<u8>),
}

/// The stream ends with its first error.
pub type Events = BoxStream<'static, Result<Event, ApiError>>;
type Body = Pin<Box<dyn AsyncBufRead + Send>>;

/// Lists and then watches `url`, which ends in `?` or `&`. The caller has to bound the list's time.
/// With `from_now`, the list is empty, and is there only to learn the present version.
pub fn follow(client: kube::Client, url: String, watch_seconds: u32, from_now: bool) -> Events {
    let source = Stream {
        client,
        url,
        watch_seconds,
        from_now,
        position: Position::default(),
        listing: Some(Listing::default()),
        body: None,
        next_watch: Instant::now(),
    };
    let step = |mut source: Stream| async { Ok(Some((source.next().await?, source))) };
    stream::try_unfold(source, step).boxed()
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(json).map_err(|error| unreadable(&error.to_string()))
}

fn unreadable(why: &str) -> ApiError {
    ApiError::unanswered(format!("unreadable reply: {why}"))
}

struct Stream {
    client: kube::Client,
    url: String,
    watch_seconds: u32,
    from_now: bool,
    position: Position,
    listing: Option<Listing>,
    body: Option<Body>,
    next_watch: Instant,
}

#[derive(Default)]
struct Listing {
    splitter: ListSplitter,
    items: VecDeque<Vec<u8>>,
}

#[derive(Deserialize)]
struct Versioned {
    #[serde(default)]
    metadata: Position,
}

#[derive(Deserialize)]
pub struct Line<T> {
    r#type: String,
    pub object: T,
}

impl Stream {
    async fn next(&mut self) -> Result<Event, ApiError> {
        let limit = Duration::from_secs(self.watch_seconds.into()) + OVERDUE;
        loop {
            let event = match self.listing.take() {
                Some(_) if self.from_now => self.find_the_present().await?,
                Some(listing) => self.list(listing).await?,
                None => timeout(limit, self.watch()).await.unwrap_or(Ok(None))?,
            };
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    /// Takes the open reply, or sends `query` for a new one. The reply closes unless it is put back.
    async fn take_body(&mut self, query: String) -> Result<Body, ApiError> {
        if let Some(body) = self.body.take() {
            return Ok(body);
        }
        let request = http::Request::get(format!("{}{query}", self.url)).body(Vec::new());
        let request = request.map_err(|error| ApiError::unanswered(error.to_string()))?;
        Ok(Box::pin(self.client.request_stream(request).await?))
    }

    /// A list of one object with no selector reads one key, and still tells the version.
    async fn find_the_present(&mut self) -> Result<Option<Event>, ApiError> {
        let path = self.url.split('?').next().unwrap_or_default();
        let request = http::Request::get(format!("{path}?limit=1")).body(Vec::new());
        let request = request.map_err(|error| ApiError::unanswered(error.to_string()))?;
        let page = self.client.request_text(request).await?;
        self.position = parse::<Versioned>(page.as_bytes())?.metadata;
        Ok(Some(Event::Listed))
    }

    async fn list(&mut self, mut listing: Listing) -> Result<Option<Event>, ApiError> {
        while listing.items.is_empty() {
            let mut body = self.take_body(self.position.page_query()).await?;
            let chunk = body.fill_buf().await.map_err(broken)?;
            if chunk.is_empty() {
                let page = std::mem::take(&mut listing.splitter).into_rest();
                self.position = parse::<Versioned>(&page)?.metadata;
                if self.position.has_next_page() {
                    continue;
                }
                if self.position.resource_version.is_empty() {
                    return Err(unreadable("not a list"));
                }
                return Ok(Some(Event::Listed));
            }
            listing.splitter.push(chunk, &mut listing.items);
            if listing.splitter.held() > LARGEST_OBJECT {
                return Err(unreadable("an object is too large"));
            }
            let used = chunk.len();
            body.consume_unpin(used);
            self.body = Some(body);
        }
        let item = listing.items.pop_front();
        self.listing = Some(listing);
        Ok(item.map(Event::Item))
    }

    async fn watch(&mut self) -> Result<Option<Event>, ApiError> {
        if self.body.is_none() {
            if self.next_watch > Instant::now() {
                sleep_until(self.next_watch).await;
            }
            self.next_watch = Instant::now() + WATCH_AT_MOST_EVERY;
        }
        let query = format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
            self.watch_seconds,
            segment(&self.position.resource_version)
        );
        let mut body = self.take_body(query).await?;
        let mut line = Vec::new();
        let mut bounded = (&mut body).take(LARGEST_OBJECT as u64);
        match bounded.read_until(b'\n', &mut line).await {
            Ok(LARGEST_OBJECT) => return Err(unreadable("an object is too large")),
            Ok(_) if line.ends_with(b"\n") => self.body = Some(body),
            // The watch has ended or lost its connection. The next carries on from the last whole line.
            _ => return Ok(None),
        }
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let head: Line<Versioned> = parse(&line)?;
        let version = head.object.metadata.resource_version;
        let event = match head.r#type.as_str() {
            "ERROR" => return Err(kube::Error::Api(parse::<Line<_>>(&line)?.object).into()),
            _ if version.is_empty() => return Err(unreadable("a change has no version")),
            "ADDED" | "MODIFIED" => Some(Event::Applied(line)),
            "DELETED" => Some(Event::Deleted(line)),
            _ => None,
        };
        self.position.resource_version = version;
        Ok(event)
    }
}

fn broken(error: std::io::Error) -> ApiError {
    ApiError::unanswered(causes(&error))
}
