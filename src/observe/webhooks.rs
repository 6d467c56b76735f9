//! Sends the record of a notice to webhooks, in the background. A URL is a secret and is never logged.

mod delivery;
mod message;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lastcall_core::config::{Webhook, WebhookFormat, WebhookTarget};
use lastcall_core::record::{Record, Stage};
use lastcall_core::text::causes;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

/// A message is dropped at this age. Slack takes one message a second, so a wave of evictions needs
/// this long to get through.
const MAX_AGE: Duration = Duration::from_mins(20);
const TEST_LIMIT: Duration = Duration::from_secs(15);
const QUEUE_BYTES: usize = 8 << 20;

/// Counts messages by their outcome.
pub type Deliveries = Family<[(&'static str, &'static str); 1], Counter>;

/// The configured webhooks. Each has its own queue, so a dead one delays no other.
#[derive(Clone, Default)]
pub struct Webhooks {
    queues: Vec<Queue>,
    deliveries: Deliveries,
}

#[derive(Clone)]
struct Queue {
    format: WebhookFormat,
    entries: mpsc::UnboundedSender<QueueEntry>,
    room: Arc<Semaphore>,
}

enum QueueEntry {
    Message {
        body: String,
        queued_at: Instant,
        /// Holds the message's bytes in the queue's budget until it is dropped.
        _room: OwnedSemaphorePermit,
    },
    /// The worker drops this sender once every earlier message is settled.
    Flush(oneshot::Sender<()>),
}

impl Webhooks {
    /// Starts one worker for each webhook.
    pub fn start(webhooks: &[Webhook]) -> Self {
        let mut started = Self::default();
        started.replace(webhooks);
        started
    }

    /// Sends later records to `webhooks`. Messages that are already queued still go to the old
    /// ones.
    pub fn replace(&mut self, webhooks: &[Webhook]) {
        let start = |(index, webhook): (usize, &Webhook)| {
            let (entries, queued) = mpsc::unbounded_channel();
            tokio::spawn(work(
                index,
                webhook.target.clone(),
                queued,
                self.deliveries.clone(),
            ));
            Queue {
                format: webhook.format,
                entries,
                room: Arc::new(Semaphore::new(QUEUE_BYTES)),
            }
        };
        self.queues = webhooks.iter().enumerate().map(start).collect();
    }

    /// Adds `webhooks_total`, under the registry's prefix.
    pub fn register(&self, registry: &mut Registry) {
        let help = "Webhook messages, by whether they were delivered";
        registry.register("webhooks", help, self.deliveries.clone());
    }

    /// Queues the record for every webhook, and never blocks. A full queue drops the message.
    pub fn send(&self, stage: Stage, record: &Record) {
        for (index, queue) in self.queues.iter().enumerate() {
            if !message::is_worth_sending(queue.format, stage, record) {
                continue;
            }
            let body = message::body(queue.format, stage, record).to_string();
            let size = u32::try_from(body.len()).unwrap_or(u32::MAX);
            match queue.room.clone().try_acquire_many_owned(size) {
                Ok(room) => {
                    let _ = queue.entries.send(QueueEntry::Message {
                        body,
                        queued_at: Instant::now(),
                        _room: room,
                    });
                }
                Err(_) => count_outcome(index, Err("its queue is full".into()), &self.deliveries),
            }
        }
    }

    /// Waits up to `limit` for what is queued to go out.
    pub async fn flush(&self, limit: Duration) {
        let waits = self.queues.iter().map(|queue| {
            let (done, wait) = oneshot::channel();
            let _ = queue.entries.send(QueueEntry::Flush(done));
            wait
        });
        let _ = timeout(limit, join_all(waits)).await;
    }
}

/// Delivers one webhook's messages one at a time, so that a notice's end never overtakes its start.
async fn work(
    index: usize,
    target: WebhookTarget,
    mut entries: mpsc::UnboundedReceiver<QueueEntry>,
    deliveries: Deliveries,
) {
    let client = delivery::client();
    if let Err(why) = delivery::url(&target).await {
        tracing::error!("webhooks[{index}] cannot be used: {why}");
    }
    while let Some(entry) = entries.recv().await {
        let (body, queued_at) = match entry {
            QueueEntry::Message {
                ref body,
                queued_at,
                ..
            } => (body, queued_at),
            QueueEntry::Flush(done) => {
                drop(done);
                continue;
            }
        };
        let result = match &client {
            Ok(client) => timeout_at(
                queued_at + MAX_AGE,
                delivery::deliver(client, &target, body),
            )
            .await
            .unwrap_or_else(|_| Err("the message waited too long".into())),
            Err(error) => Err(causes(error)),
        };
        count_outcome(index, result, &deliveries);
    }
}

fn count_outcome(index: usize, result: Result<(), String>, deliveries: &Deliveries) {
    let outcome = if result.is_ok() { "sent" } else { "failed" };
    deliveries.get_or_create(&[("outcome", outcome)]).inc();
    if let Err(why) = result {
        tracing::warn!("a message to webhooks[{index}] was dropped: {why}");
    }
}

/// Sends each webhook a message that says it is a test, and gives the results in the config's order.
pub async fn send_test(webhooks: &[Webhook]) -> Vec<Result<(), String>> {
    let client = delivery::client().map_err(|error| causes(&error));
    let send = async |webhook: &Webhook| {
        let body = message::test_body(webhook.format).to_string();
        let delivery = delivery::deliver(client.as_ref()?, &webhook.target, &body);
        timeout(TEST_LIMIT, delivery)
            .await
            .map_err(|_| "it does not take the message in time")?
    };
    join_all(webhooks.iter().map(send)).await
}

/// Writes the record's one log line.
pub fn log_record(stage: Stage, record: &Record) {
    let headline = message::headline(stage, record);
    tracing::info!(record = %record.to_json(stage), "{headline}");
}
