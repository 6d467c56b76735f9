//! Stores records in the history, in batches and in the background, so that no ack waits for it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use lastcall_core::config::History;
use lastcall_core::history::{Index, SHARD_BYTES, SHARDS, Stored};
use lastcall_core::record::{Record, Stage};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::balancer::driver::Driver;
use crate::kubernetes::{ApiError, Kube, history};

/// etcd keeps every version of a ConfigMap for minutes, so a wave of notices shares its writes.
const BETWEEN_WRITES: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_mins(1);
/// An idle leader looks for expired records this often.
const EXPIRY_EVERY: Duration = Duration::from_hours(1);
/// An older index is read again, since another leader may have written since.
const INDEX_LIFE: Duration = Duration::from_mins(1);

pub struct HistoryWriter(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    filled: Notify,
    /// Whoever holds this is writing.
    store: tokio::sync::Mutex<Store>,
}

struct Queue {
    records: VecDeque<Stored>,
    bytes: usize,
    bounds: History,
}

struct Store {
    kube: Kube,
    namespace: String,
    known: Option<Known>,
}

struct Known {
    index: Index,
    /// A ConfigMap that does not exist has no version.
    versions: Vec<Option<String>>,
    read: Instant,
}

impl HistoryWriter {
    pub fn start(kube: &Kube, driver: Driver, namespace: &str, bounds: History) -> Self {
        let shared = Arc::new(Shared {
            queue: Mutex::new(Queue {
                records: VecDeque::new(),
                bytes: 0,
                bounds,
            }),
            filled: Notify::new(),
            store: tokio::sync::Mutex::new(Store {
                kube: kube.clone(),
                namespace: namespace.into(),
                known: None,
            }),
        });
        tokio::spawn(run(shared.clone(), driver));
        Self(shared)
    }

    pub fn record(&self, stage: Stage, record: &Record) {
        let mut queue = self.0.queue();
        if stage != Stage::Start && queue.bounds.keep > 0 {
            queue.extend(Stored::of(stage, record));
            self.0.filled.notify_one();
        }
    }

    pub fn set_bounds(&self, bounds: History) {
        if std::mem::replace(&mut self.0.queue().bounds, bounds) != bounds {
            self.0.filled.notify_one();
        }
    }

    /// Waits up to `limit` for what is queued to be stored.
    pub async fn flush(&self, limit: Duration) {
        let stored = async {
            // A conflict is likely here, since the next leader has begun to write.
            while self.0.write(false).await.is_err_and(|error| error.is(409)) {}
        };
        let _ = timeout(limit, stored).await;
    }
}

async fn run(shared: Arc<Shared>, driver: Driver) {
    let mut pause = BETWEEN_WRITES;
    loop {
        let _ = timeout(EXPIRY_EVERY, shared.filled.notified()).await;
        match shared.write(driver.is_leading()).await {
            Ok(()) => pause = BETWEEN_WRITES,
            Err(error) => {
                if pause == BETWEEN_WRITES && !error.is(409) {
                    tracing::warn!("cannot store the history, and will try again: {error}");
                    pause *= 2;
                } else if !error.is(409) {
                    pause = LONGEST_RETRY.min(pause * 2);
                }
                shared.filled.notify_one();
            }
        }
        sleep(pause).await;
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Stores what is queued. With nothing queued, it removes old records only if `prunes`.
    async fn write(&self, prunes: bool) -> Result<(), ApiError> {
        let mut store = self.store.lock().await;
        let (records, bounds) = self.queue().take();
        if records.is_empty() && !prunes {
            return Ok(());
        }
        let result = store.write(&records, bounds).await;
        if result.is_err() {
            let mut queue = self.queue();
            let (newer, _) = queue.take();
            queue.extend(records.into_iter().chain(newer));
        }
        result
    }
}

impl Queue {
    /// The oldest records go once the queue holds more than the history could.
    fn extend(&mut self, records: impl IntoIterator<Item = Stored>) {
        for record in records {
            self.bytes += record.text.len();
            self.records.push_back(record);
        }
        while self.bytes > SHARDS * SHARD_BYTES
            && let Some(oldest) = self.records.pop_front()
        {
            self.bytes -= oldest.text.len();
        }
    }

    fn take(&mut self) -> (Vec<Stored>, History) {
        self.bytes = 0;
        (std::mem::take(&mut self.records).into(), self.bounds)
    }
}

impl Store {
    /// After a failure nothing is known, so the next try begins by reading.
    async fn write(&mut self, records: &[Stored], bounds: History) -> Result<(), ApiError> {
        let mut known = match self.known.take() {
            Some(known) if known.read.elapsed() < INDEX_LIFE => known,
            _ => self.read().await?,
        };
        for (shard, patch) in known.index.store(records, Timestamp::now(), bounds) {
            let version = known.versions[shard].as_deref();
            let written = history::write(&self.kube, &self.namespace, shard, version, patch);
            known.versions[shard] = Some(written.await?);
        }
        self.known = Some(known);
        Ok(())
    }

    async fn read(&self) -> Result<Known, ApiError> {
        let mut known = Known {
            index: Index::default(),
            versions: vec![None; SHARDS],
            read: Instant::now(),
        };
        for shard in 0..SHARDS {
            if let Some(map) = history::get(&self.kube, &self.namespace, shard).await? {
                known.versions[shard] = Some(map.metadata.resource_version);
                for (key, value) in map.data {
                    known.index.add(shard, key, value.len());
                }
            }
        }
        Ok(known)
    }
}
