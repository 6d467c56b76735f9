//! Reads the VM's name and tags, now and then.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::agent::health::Dependency;
use crate::agent::inbox::{Inbox, Message};
use crate::cloud::Source;
use crate::cloud::metadata::Instance;

const INSTANCE_EVERY: Duration = Duration::from_mins(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

/// The latest instance metadata.
#[derive(Clone, Default)]
pub struct InstanceFeed {
    latest: watch::Sender<Option<Instance>>,
    stale: Arc<Notify>,
}

impl InstanceFeed {
    /// The receiver is woken by every read, whether or not anything changed.
    pub fn subscribe(&self) -> watch::Receiver<Option<Instance>> {
        self.latest.subscribe()
    }

    /// Has the metadata read again now.
    pub fn refresh(&self) {
        self.stale.notify_one();
    }

    pub async fn run(&self, source: &Source, inbox: &Inbox) {
        let mut reporter = inbox.health_reporter("instance metadata", Dependency::Instance);
        let mut retry = FIRST_RETRY;
        loop {
            match source.instance().await {
                Ok(instance) => {
                    inbox.send(Message::Instance(instance.clone()));
                    reporter.report(Ok(()));
                    self.latest.send_replace(Some(instance));
                    retry = FIRST_RETRY;
                    let _ = tokio::time::timeout(INSTANCE_EVERY, self.stale.notified()).await;
                }
                Err(error) => {
                    reporter.report(Err(error.to_string()));
                    sleep(retry).await;
                    retry = (retry * 2).min(LONGEST_RETRY);
                }
            }
        }
    }
}
