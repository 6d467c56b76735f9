//! Kubernetes Events, sent in the background so that they never slow the work they describe.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use lastcall_core::text::{clip, printable, span};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{ApiError, Kube, segment};

/// Room for every pod of a full node. Past it, Events are dropped.
const QUEUE: usize = 1024;
/// A burst of Events means a burst of evictions, which goes first: sending starts once none has
/// been queued for this long, or after `LULLS` times as long.
const LULL: Duration = Duration::from_millis(100);
const LULLS: u32 = 20;
/// How many Events go together once the process is waiting to exit.
const AT_EXIT: usize = 16;
const RETRY: Duration = Duration::from_secs(1);
/// An Event that is older than this, or has been tried this often, is not tried again.
const STALE: SignedDuration = SignedDuration::from_secs(60);
const TRIES: u32 = 60;

#[derive(Clone, Debug)]
pub struct Event {
    pub about: Subject,
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug)]
pub enum Subject {
    Node {
        name: String,
        uid: String,
    },
    Service {
        namespace: String,
        name: String,
        uid: String,
    },
    Pod {
        namespace: String,
        name: String,
        uid: String,
    },
}

enum Job {
    /// Not yet as JSON, which takes several times the memory.
    Send(Event, Timestamp),
    /// Dropping the sender says that everything queued before it has gone out.
    Flush { _done: oneshot::Sender<()> },
}

impl Job {
    fn is_about_node(&self) -> bool {
        matches!(self, Self::Send(event, _) if matches!(event.about, Subject::Node { .. }))
    }
}

#[derive(Clone)]
pub struct Recorder {
    queue: mpsc::Sender<Job>,
}

impl Recorder {
    pub fn start(kube: &Kube, component: &'static str, host: String) -> Self {
        let kube = kube.with_timeout(Duration::from_secs(3));
        let (queue, jobs) = mpsc::channel(QUEUE);
        let sender = Sender {
            kube,
            component,
            host,
            failing: AtomicBool::new(false),
        };
        tokio::spawn(sender.run(jobs));
        Self { queue }
    }

    pub fn record(&self, event: Event) {
        let _ = self.queue.try_send(Job::Send(event, Timestamp::now()));
    }

    /// Waits up to `limit` for what is queued to go out.
    pub async fn flush(&self, limit: Duration) {
        let (done, wait) = oneshot::channel();
        let flushed = async {
            if self.queue.send(Job::Flush { _done: done }).await.is_ok() {
                let _ = wait.await;
            }
        };
        if tokio::time::timeout(limit, flushed).await.is_err() {
            tracing::warn!("some Events were not recorded within {}", span(limit));
        }
    }
}

struct Sender {
    kube: Kube,
    component: &'static str,
    host: String,
    failing: AtomicBool,
}

impl Sender {
    /// Sends one Event at a time until the exit, to leave the API server's attention to the drain.
    async fn run(self, mut jobs: mpsc::Receiver<Job>) {
        let mut waiting = VecDeque::new();
        loop {
            if waiting.is_empty() {
                let Some(job) = jobs.recv().await else { return };
                if let Job::Send(..) = job {
                    lull(&jobs).await;
                }
                waiting.push_back(job);
            }
            while waiting.len() < QUEUE
                && let Ok(job) = jobs.try_recv()
            {
                waiting.push_back(job);
            }
            let is_exiting = waiting.iter().any(|job| matches!(job, Job::Flush { .. }));
            let batch = next_batch(&mut waiting, if is_exiting { AT_EXIT } else { 1 });
            join_all(batch.iter().map(|(event, at)| self.send(event, *at))).await;
            waiting.pop_front_if(|job| matches!(job, Job::Flush { .. }));
        }
    }

    async fn send(&self, event: &Event, at: Timestamp) {
        let (path, body) = request(event, at, self.component, &self.host);
        for _ in 0..TRIES {
            let error = self.kube.post::<IgnoredAny>(&path, &body).await.err();
            // A conflict means that an earlier try got through.
            let error = error.filter(|error| !error.is(409));
            let was_failing = self.failing.swap(error.is_some(), Ordering::Relaxed);
            if let (Some(error), false) = (&error, was_failing) {
                tracing::warn!("cannot record Events: {error}");
            }
            let passing = |e: ApiError| {
                e.status
                    .is_none_or(|code| matches!(code, 401 | 429 | 500..))
            };
            if !error.is_some_and(passing) || Timestamp::now().duration_since(at) > STALE {
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

/// Takes up to `most` Events from those that are ahead of any flush.
fn next_batch(waiting: &mut VecDeque<Job>, most: usize) -> Vec<(Event, Timestamp)> {
    let mut batch = Vec::new();
    while batch.len() < most && matches!(waiting.front(), Some(Job::Send(..))) {
        // The verdict must not wait behind a full node's pods, since the machine may be going.
        let first = waiting.iter().position(Job::is_about_node);
        if let Some(Job::Send(event, at)) = waiting.remove(first.unwrap_or(0)) {
            batch.push((event, at));
        }
    }
    batch
}

async fn lull(jobs: &mpsc::Receiver<Job>) {
    for _ in 0..LULLS {
        let before = jobs.len();
        tokio::time::sleep(LULL).await;
        if jobs.len() == before {
            return;
        }
    }
}

fn request(event: &Event, at: Timestamp, component: &str, host: &str) -> (String, Value) {
    let (kind, namespace, name, uid) = match &event.about {
        Subject::Node { name, uid } => ("Node", "", name, uid),
        Subject::Service {
            namespace,
            name,
            uid,
        } => ("Service", namespace.as_str(), name, uid),
        Subject::Pod {
            namespace,
            name,
            uid,
        } => ("Pod", namespace.as_str(), name, uid),
    };
    let now = format!("{at:.0}");
    // `core/v1`, since a kubelet's identity may not use `events.k8s.io`.
    let body = json!({
        "metadata": {"name": format!("lastcall-{:016x}", fastrand::u64(..))},
        "involvedObject": {
            "apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name, "uid": uid,
        },
        "type": if event.warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": clip(&printable(&event.message), 1024),
        "source": {"component": component, "host": host},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let home = if kind == "Node" { "default" } else { namespace };
    let path = format!("/api/v1/namespaces/{}/events", segment(home));
    (path, body)
}
