//! Polls the metadata service of the VM's cloud, and of no other, for events, tags and the VM's name.

mod azure;
mod feeds;
mod instance;

use std::sync::Arc;
use std::time::Duration;

use lastcall_core::agent::Input;
use lastcall_core::config::Settings;
use lastcall_core::warning::Warnings;
use tokio::sync::watch::Receiver;
use tokio::time::timeout;

pub use self::instance::InstanceFeed;
use super::health::{Dependency, Health};
use super::inbox::Inbox;
use super::metrics::Metrics;
use crate::cloud::metadata::Metadata;
use crate::cloud::{Cloud, Source};

/// A blip is not worth a log line.
const FAILURES_TO_REPORT: u32 = 3;
/// How long an agent waits for its Node to name the cloud, before it goes on with the default.
const NODE_WAIT: Duration = Duration::from_secs(30);

pub struct Poller {
    pub metadata: Metadata,
    pub has_node: bool,
    pub settings: Receiver<Arc<Settings>>,
    pub instance: InstanceFeed,
    pub inbox: Inbox,
    pub metrics: Metrics,
}

impl Poller {
    /// Follows `health.cloud`. A cloud provider may set the Node's `providerID` after the agent has started.
    pub async fn run(self, mut health: Receiver<Health>) {
        let _ = timeout(NODE_WAIT, health.wait_for(|health| health.cloud.is_some())).await;
        loop {
            let cloud = health.borrow().cloud.unwrap_or_default();
            let polling = self.poll(cloud, health.clone());
            let changed = async {
                let differs = |health: &Health| health.cloud.is_some_and(|found| found != cloud);
                health.wait_for(differs).await.is_ok()
            };
            tokio::select! {
                () = polling => return,
                true = changed => {}
            }
        }
    }

    async fn poll(&self, cloud: Cloud, mut health: Receiver<Health>) {
        if cloud != Cloud::Azure {
            tracing::info!(%cloud, "no event is approved here, and neither adminState nor fencing applies: they need Azure");
        }
        let Some(source) = Source::new(cloud, self.metadata.clone()) else {
            // The core and the first decision would otherwise wait for the cloud's first answer.
            self.inbox.input(Input::Warnings(Warnings::default()));
            return self
                .inbox
                .health_reporter("instance metadata", Dependency::Instance)
                .report(Ok(()));
        };
        let events = async {
            match &source {
                Source::Azure(imds) => {
                    let (settings, inbox) = (self.settings.clone(), self.inbox.clone());
                    azure::poll_events(imds.clone(), settings, inbox, self.metrics.clone()).await;
                }
                _ => {
                    // A notice with no time is timed at its first sight, by a setting that a tag or a
                    // node group may change.
                    let _ = health.wait_for(|health| health.has_settings).await;
                    feeds::follow_all(self, &source).await;
                }
            }
        };
        tokio::join!(events, self.instance.run(&source, &self.inbox));
    }
}
