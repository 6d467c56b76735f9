//! The metadata service of whichever cloud was chosen.

use std::time::Duration;

use lastcall_core::config::Settings;
use lastcall_core::warning::Warnings;

use super::aws::{self, Aws};
use super::azure::imds::Imds;
use super::feed::{Feed, Reader};
use super::gce::{self, Gce};
use super::metadata::{ImdsError, Instance, Metadata, Reply, TIMEOUT};
use super::which::Cloud;

#[derive(Clone)]
pub enum Source {
    Azure(Imds),
    Aws(Aws),
    Gce(Gce),
}

impl Source {
    pub fn new(cloud: Cloud, metadata: Metadata) -> Option<Self> {
        match cloud {
            Cloud::Azure => Some(Self::Azure(Imds(metadata))),
            Cloud::Aws => Some(Self::Aws(Aws::new(metadata))),
            Cloud::Gce => Some(Self::Gce(Gce(metadata))),
            Cloud::None => None,
        }
    }

    pub async fn instance(&self) -> Result<Instance, ImdsError> {
        match self {
            Self::Azure(imds) => imds.instance().await,
            Self::Aws(aws) => aws.instance().await,
            Self::Gce(gce) => gce.instance().await,
        }
    }

    /// One cursor for each feed. Azure has none, since it lists all its events in one document.
    pub fn cursors(&self, has_node: bool) -> Vec<Cursor<'_>> {
        let feeds: &[Feed] = match self {
            Self::Azure(_) => &[],
            Self::Aws(_) => &aws::events::FEEDS,
            Self::Gce(_) => &gce::events::FEEDS,
        };
        let cursor = |feed| Cursor {
            source: self,
            reader: Reader::new(feed, has_node),
            etag: None,
            has_changed: false,
        };
        feeds.iter().map(cursor).collect()
    }

    /// Reads every path that tells of events once, to see that it can be read.
    pub async fn check_events(&self) -> Result<(), ImdsError> {
        if let Self::Azure(imds) = self {
            imds.events(TIMEOUT).await?;
        }
        for mut cursor in self.cursors(true) {
            let reply = cursor.fetch().await?;
            cursor.read(reply, &Settings::default()).await?;
        }
        Ok(())
    }
}

/// A place in one feed's series of replies.
pub struct Cursor<'a> {
    source: &'a Source,
    reader: Reader,
    etag: Option<String>,
    has_changed: bool,
}

impl Cursor<'_> {
    pub fn path(&self) -> &'static str {
        self.reader.feed.path
    }

    /// The least time from one request to the next. A long poll follows a change at once, but must not
    /// spin if the server does not hold it.
    pub fn interval(&self) -> Duration {
        let long_poll = Duration::from_millis(if self.has_changed { 100 } else { 1000 });
        self.reader.feed.every.unwrap_or(long_poll)
    }

    /// Gives `None` if the path has nothing to tell.
    pub async fn fetch(&mut self) -> Result<Option<Reply>, ImdsError> {
        let feed = self.reader.feed;
        match self.source {
            Source::Azure(_) => Ok(None),
            Source::Aws(aws) => aws.poll(feed.path).await,
            Source::Gce(gce) if feed.every.is_some() => gce.poll(feed.path).await,
            Source::Gce(gce) => {
                // After a failure the next request is answered at once, which shows that the path works again.
                let etag = self.etag.take();
                let reply = gce.wait_for_change(feed.path, etag.as_deref()).await?;
                self.has_changed = reply.etag != etag;
                self.etag.clone_from(&reply.etag);
                Ok(Some(reply))
            }
        }
    }

    /// This is apart from `fetch`, so that a long poll is judged by the settings at its end.
    pub async fn read(
        &mut self,
        reply: Option<Reply>,
        settings: &Settings,
    ) -> Result<Warnings, ImdsError> {
        let warnings = self
            .reader
            .read(reply.as_ref(), settings, jiff::Timestamp::now());
        let mut warnings = warnings.map_err(ImdsError::Malformed)?;
        if let Source::Gce(gce) = self.source
            && warnings.scope == gce::events::UPCOMING
            && !warnings.list.is_empty()
            && gce.stops_for_maintenance().await?
        {
            warnings.list.iter_mut().for_each(gce::events::as_stop);
        }
        Ok(warnings)
    }
}
