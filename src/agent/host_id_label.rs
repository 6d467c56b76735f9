//! Keeps the Node's host-id label true when Azure moves the VM. `lastcall check` reads the label.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use lastcall_core::protocol::{HOST_ID, HOST_MOVED, Reason};
use lastcall_core::selector::is_label_value;
use lastcall_core::text::segment;
use lastcall_core::warning::{Timing, WarningChange};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::poller::InstanceFeed;
use crate::cloud::metadata::Instance;
use crate::kubernetes::{ApiError, Kube, nodes};

const INSTANCE_TIMEOUT: Duration = Duration::from_secs(10);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(2))
    .with_max_times(5);

/// A handle on the task that writes the label. It sends the id of each event that moves the VM.
pub struct Tracker(mpsc::Sender<String>);

impl Tracker {
    /// Starts the task. If `kube` is `None`, the tracker does nothing.
    pub fn start(kube: Option<Kube>, node: String, instance: InstanceFeed) -> Self {
        let (sender, moves) = mpsc::channel(8);
        if let Some(kube) = kube {
            tokio::spawn(follow(kube, node, instance, moves));
        }
        Self(sender)
    }

    /// Wakes the task if the VM is moving to another host, or has moved.
    pub fn hear(&self, change: &WarningChange) {
        // A move counts when its event starts as well as when it ends, since this process does not
        // survive a redeploy.
        let event_id = match change {
            WarningChange::Seen { warning, .. }
                if warning.moves_host && warning.timing == Timing::Started =>
            {
                warning.id.clone()
            }
            WarningChange::Gone {
                warning,
                happened: true,
            } if warning.moves_host => warning.id.clone(),
            WarningChange::Rebooted(Reason::Redeploy | Reason::SpotEviction) => String::new(),
            _ => return,
        };
        let _ = self.0.try_send(event_id);
    }
}

async fn follow(kube: Kube, node: String, feed: InstanceFeed, mut moves: mpsc::Receiver<String>) {
    let mut instance = feed.subscribe();
    let mut labelled = None;
    loop {
        // After a move, the metadata is trusted only if it has been read again since.
        let mut is_current = true;
        let move_event = tokio::select! {
            Some(event_id) = moves.recv() => {
                feed.refresh();
                is_current = timeout(INSTANCE_TIMEOUT, instance.changed()).await.is_ok();
                Some(event_id)
            }
            Ok(()) = instance.changed() => None,
            else => return,
        };
        let host = instance
            .borrow_and_update()
            .as_ref()
            .and_then(host_name)
            .filter(|_| is_current);
        if move_event.is_none() && (host.is_none() || host == labelled) {
            continue;
        }
        let event_id = move_event.unwrap_or_default();
        let write = || record(&kube, &node, host.as_deref(), &event_id);
        match write.retry(BACKOFF).await {
            Ok(()) => labelled = host,
            Err(error) => tracing::warn!("cannot record the host: {error}"),
        }
    }
}

/// The last part of the Dedicated Host's resource id.
fn host_name(instance: &Instance) -> Option<String> {
    let name = instance.host_id.as_ref()?.rsplit('/').next()?;
    (!name.is_empty() && is_label_value(name)).then(|| name.to_ascii_lowercase())
}

/// Labels the Node with `host`. If the new host is not known, an annotation records that the old
/// label is stale.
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
    let patch = json!({"metadata": metadata});
    kube.merge::<IgnoredAny>(&path, &patch).await?;
    Ok(())
}
