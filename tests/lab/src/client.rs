//! A client that sends ten requests a second, and keeps what became of each.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::http;
use crate::task::{self, Task};
use crate::wait::{millis, secs, until};

/// The reply of every backend that is not on the VM.
pub(crate) const SPARE: &str = "spare";
/// The emulated VM starts a process for each request that it gets.
const INTERVAL: Duration = millis(100);
const TIMEOUT: Duration = secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Pending,
    ServedByVm,
    /// The reply came at this moment.
    ServedBySpare(Instant),
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub struct Count {
    pub sent: usize,
    pub failed: usize,
    pub served_by_vm: usize,
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} requests failed", self.failed, self.sent)
    }
}

/// When each request was sent, and what became of it.
type Log = Arc<Mutex<Vec<(Instant, Fate)>>>;

pub struct Client {
    log: Log,
    _task: Task,
}

impl Client {
    pub fn start(url: String) -> Self {
        let log = Log::default();
        let _task = task::spawn(send(url, log.clone()));
        Self { log, _task }
    }

    /// Waits until the VM has served ten requests with no failure between, and gives their start.
    pub async fn wait_steady(&self) -> Instant {
        let mut since = Instant::now();
        until("the VM to serve steadily", secs(120), async || {
            let count = self.count(since, Instant::now());
            if count.failed > 0 || count.served_by_vm == 0 {
                since = Instant::now() - millis(if count.failed > 0 { 0 } else { 1000 });
            }
            count.failed == 0 && count.served_by_vm >= 10 && !self.is_pending(since)
        })
        .await;
        since
    }

    /// Counts the requests from `since` until now, once each has its reply or has failed.
    pub async fn count_since(&self, since: Instant) -> Count {
        let end = Instant::now();
        until("the last replies", TIMEOUT * 2, async || {
            !self.is_pending(end)
        })
        .await;
        self.count(since, end)
    }

    /// When the requests that the VM served were sent.
    pub fn served_by_vm(&self) -> Vec<Instant> {
        let log = self.log.lock().unwrap();
        let served = log.iter().filter(|(_, fate)| *fate == Fate::ServedByVm);
        served.map(|(at, _)| *at).collect()
    }

    pub fn first_reply_from_spare(&self) -> Option<Instant> {
        let log = self.log.lock().unwrap();
        let replies = log.iter().filter_map(|(_, fate)| match fate {
            Fate::ServedBySpare(at) => Some(*at),
            _ => None,
        });
        replies.min()
    }

    fn is_pending(&self, sent_before: Instant) -> bool {
        let log = self.log.lock().unwrap();
        log.iter()
            .any(|(at, fate)| *at < sent_before && *fate == Fate::Pending)
    }

    fn count(&self, since: Instant, end: Instant) -> Count {
        let log = self.log.lock().unwrap();
        let sent = log.iter().filter(|(at, _)| (since..end).contains(at));
        let with = |wanted| sent.clone().filter(|(_, fate)| *fate == wanted).count();
        Count {
            failed: with(Fate::Failed),
            served_by_vm: with(Fate::ServedByVm),
            sent: sent.count(),
        }
    }
}

/// Each request has a connection of its own, and none waits for another.
async fn send(url: String, log: Log) {
    let mut requests = JoinSet::new();
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        while requests.try_join_next().is_some() {}
        let index = log.lock().unwrap().len();
        log.lock().unwrap().push((Instant::now(), Fate::Pending));
        let (request, log) = (http::client(None).get(&url).timeout(TIMEOUT), log.clone());
        requests.spawn(async move {
            let body = async { request.send().await?.error_for_status()?.text().await };
            let fate = match body.await.as_deref().map(str::trim) {
                Ok(SPARE) => Fate::ServedBySpare(Instant::now()),
                Ok("workload") => Fate::ServedByVm,
                _ => Fate::Failed,
            };
            log.lock().unwrap()[index].1 = fate;
        });
    }
}
