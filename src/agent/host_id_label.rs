//! Keeps the Node's host id truthful when Azure moves the VM, for `lastcall check`.

use std::time::Duration;

use lastcall_core::drain::{EventStatus, News};
use lastcall_core::protocol::{HOST_ID, HOST_MOVED, Reason};
use lastcall_core::selector::is_label_value;
use lastcall_core::text::segment;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::poller::InstanceFeed;
use crate::cloud::azure::imds::Instance;
use crate::kubernetes::{ApiError, Kube, nodes};

const INSTANCE_TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: u32 = 6;

pub struct Tracker(mpsc::Sender<String>);

impl Tracker {
    /// Without `kube` it does nothing.
    pub fn start(kube: Option<Kube>, node: String, instance: InstanceFeed) -> Self {
        let (sender, moves) = mpsc::channel(8);
        if let Some(kube) = kube {
            tokio::spawn(follow(kube, node, instance, moves));
        }
        Self(sender)
    }

    pub fn hear(&self, news: &News) {
        // At the start as well as the end, since a redeploy does not leave this process running.
        let event_id = match news {
            News::Event(event, _)
                if event.moves_the_vm() && event.status == EventStatus::Started =>
            {
                event.id.clone()
            }
            News::EventGone(event, true) if event.moves_the_vm() => event.id.clone(),
            News::Rebooted(Reason::Redeploy | Reason::SpotEviction) => String::new(),
            _ => return,
        };
        let _ = self.0.try_send(event_id);
    }
}

async fn follow(kube: Kube, node: String, feed: InstanceFeed, mut moves: mpsc::Receiver<String>) {
    let mut instance = feed.subscribe();
    let mut labelled = None;
    loop {
        let moved = tokio::select! {
            Some(event_id) = moves.recv() => {
                feed.refresh();
                let fresh = tokio::time::timeout(INSTANCE_TIMEOUT, instance.changed()).await;
                Some((event_id, fresh.is_ok()))
            }
            Ok(()) = instance.changed() => None,
            else => return,
        };
        let current = moved.as_ref().is_none_or(|(_, fresh)| *fresh);
        let host = (instance.borrow_and_update().as_ref())
            .and_then(host_name)
            .filter(|_| current);
        if moved.is_none() && (host.is_none() || host == labelled) {
            continue;
        }
        let event_id = moved.map(|(event_id, _)| event_id).unwrap_or_default();
        for attempt in 1..=ATTEMPTS {
            match record(&kube, &node, host.as_deref(), &event_id).await {
                Ok(()) => labelled.clone_from(&host),
                Err(error) if attempt == ATTEMPTS => {
                    tracing::warn!("cannot record the host: {error}")
                }
                Err(_) => {
                    tokio::time::sleep(Duration::from_secs(1 << attempt)).await;
                    continue;
                }
            }
            break;
        }
    }
}

/// The last part of the Dedicated Host's resource id.
fn host_name(instance: &Instance) -> Option<String> {
    let name = instance.host_id.as_ref()?.rsplit('/').next()?;
    (!name.is_empty() && is_label_value(name)).then(|| name.to_ascii_lowercase())
}

async fn record(
    kube: &Kube,
    name: &str,
    host: Option<&str>,
    event_id: &str,
) -> Result<(), ApiError> {
    let node = nodes::get(kube, name).await?;
    let metadata = match (host, node.labels.get(HOST_ID)) {
        (Some(host), _) => {
            json!({"labels": {HOST_ID: host}, "annotations": {HOST_MOVED: Value::Null}})
        }
        (None, Some(stale)) => {
            let time = format!("{:.0}", jiff::Timestamp::now());
            let moved = json!({"hostId": stale, "time": time, "eventId": event_id});
            json!({"annotations": {HOST_MOVED: moved.to_string()}})
        }
        (None, None) => return Ok(()),
    };
    let path = format!("/api/v1/nodes/{}", segment(name));
    (kube
        .merge::<IgnoredAny>(&path, &json!({"metadata": metadata}))
        .await)
        .map(drop)
}
