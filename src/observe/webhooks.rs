//! Sends the record of a notice to webhooks, in the background. A URL is a secret and is never logged.

mod message;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use lastcall_core::config::{Webhook, WebhookFormat, WebhookTarget};
use lastcall_core::record::{Record, Stage};
use lastcall_core::text::causes;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const ATTEMPTS: u32 = 5;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);
/// Slack takes one message a second, so a wave of evictions needs this long to get through.
const MAX_AGE: Duration = Duration::from_mins(20);
const QUEUE_BYTES: usize = 8 << 20;

pub type Deliveries = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone, Default)]
pub struct Webhooks {
    queues: Vec<Queue>,
    deliveries: Deliveries,
}

#[derive(Clone)]
struct Queue {
    format: WebhookFormat,
    jobs: mpsc::UnboundedSender<Job>,
    room: Arc<Semaphore>,
}

enum Job {
    Send(String, Instant, OwnedSemaphorePermit),
    Flush(oneshot::Sender<()>),
}

impl Webhooks {
    /// Each webhook has its own queue, so a dead one delays no other.
    pub fn start(webhooks: &[Webhook]) -> Self {
        let mut started = Self::default();
        started.replace(webhooks);
        started
    }

    /// Later records go to `webhooks`. What is already queued still goes to the old ones.
    pub fn replace(&mut self, webhooks: &[Webhook]) {
        let start = |(index, webhook): (usize, &Webhook)| {
            let (jobs, queued) = mpsc::unbounded_channel();
            let (target, deliveries) = (webhook.target.clone(), self.deliveries.clone());
            tokio::spawn(work(index, target, queued, deliveries));
            Queue {
                format: webhook.format,
                jobs,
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

    /// Never blocks.
    pub fn send(&self, stage: Stage, record: &Record) {
        for (index, queue) in self.queues.iter().enumerate() {
            let body = message::body(queue.format, stage, record).to_string();
            let size = u32::try_from(body.len()).unwrap_or(u32::MAX);
            match queue.room.clone().try_acquire_many_owned(size) {
                Ok(room) => drop(queue.jobs.send(Job::Send(body, Instant::now(), room))),
                Err(_) => settle(index, Err("its queue is full".into()), &self.deliveries),
            }
        }
    }

    /// Waits up to `limit` for what is queued to go out.
    pub async fn flush(&self, limit: Duration) {
        let waits = self.queues.iter().map(|queue| {
            let (done, wait) = oneshot::channel();
            let _ = queue.jobs.send(Job::Flush(done));
            wait
        });
        let _ = timeout(limit, join_all(waits)).await;
    }
}

/// One message at a time, so that an end never overtakes its start.
async fn work(
    index: usize,
    target: WebhookTarget,
    mut jobs: mpsc::UnboundedReceiver<Job>,
    deliveries: Deliveries,
) {
    let builder = || reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    // Without CA certificates, plain HTTP still works.
    let client = (builder().build()).or_else(|_| builder().tls_certs_only([]).build());
    if let Err(why) = url(&target).await {
        tracing::error!("webhooks[{index}] cannot be used: {why}");
    }
    while let Some(job) = jobs.recv().await {
        let (body, queued, _room) = match job {
            Job::Send(body, queued, room) => (body, queued, room),
            Job::Flush(done) => {
                drop(done);
                continue;
            }
        };
        let result = match &client {
            Ok(client) => (timeout_at(queued + MAX_AGE, deliver(client, &target, &body)).await)
                .unwrap_or_else(|_| Err("the message waited too long".into())),
            Err(error) => Err(causes(error)),
        };
        settle(index, result, &deliveries);
    }
}

fn settle(index: usize, result: Result<(), String>, deliveries: &Deliveries) {
    let outcome = if result.is_ok() { "sent" } else { "failed" };
    deliveries.get_or_create(&[("outcome", outcome)]).inc();
    if let Err(why) = result {
        tracing::warn!("a message to webhooks[{index}] was dropped: {why}");
    }
}

async fn deliver(client: &reqwest::Client, to: &WebhookTarget, body: &str) -> Result<(), String> {
    let mut attempt = 0;
    loop {
        let request = (client.post(url(to).await?).timeout(ATTEMPT_TIMEOUT))
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_owned());
        let (why, asked) = match request.send().await {
            Ok(reply) if reply.status().is_success() => return Ok(()),
            Ok(reply) if matches!(reply.status().as_u16(), 408 | 429 | 500..) => {
                let seconds = reply.headers().get(RETRY_AFTER);
                let seconds = seconds.and_then(|value| value.to_str().ok()?.parse().ok());
                let why = format!("it answered {}", reply.status());
                (why, seconds.map(Duration::from_secs))
            }
            Ok(reply) => {
                let status = reply.status();
                return Err(format!("it answered {status}; check its URL and format"));
            }
            Err(error) => (causes(&error.without_url()), None),
        };
        attempt += 1;
        if attempt == ATTEMPTS {
            return Err(format!("{why}, on the last of {ATTEMPTS} tries"));
        }
        let backoff = FIRST_RETRY * (1 << (attempt - 1));
        sleep(asked.unwrap_or(backoff).min(MAX_RETRY_AFTER)).await;
    }
}

/// A file is read each time, since a mounted Secret can change.
async fn url(target: &WebhookTarget) -> Result<reqwest::Url, String> {
    let text = match target {
        WebhookTarget::Url(url) => url.clone(),
        WebhookTarget::UrlFile(path) => (tokio::fs::read_to_string(path).await)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?,
    };
    let url = reqwest::Url::parse(text.trim_start_matches('\u{feff}').trim()).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| "its URL must start with https:// or http://".into())
}

/// Writes the record's one log line.
pub fn log_record(stage: Stage, record: &Record) {
    let headline = message::headline(stage, record);
    tracing::info!(record = %record.to_json(stage), "{headline}");
}
