//! Raises `InhibitDelayMaxSec`, logind's limit on how long a lock may delay a shutdown.

mod config_files;

use std::path::Path;
use std::time::Duration;

use lastcall_core::text::span;
use tokio::time::{Instant, sleep};

pub use self::config_files::assignments;
use super::bus::Bus;
use super::logind::{self, Logind};
use super::manager;
use crate::os::facts::{Assignment, DROP_IN};

/// How long logind gets to show a new limit after it was told to reload.
const RELOAD_TIME: Duration = Duration::from_secs(5);

/// Applies the setting `shutdownDelay`. Each attempt signals logind, so an attempt is not repeated
/// until the setting, the limit or the config files have changed.
#[derive(Default)]
pub struct ShutdownDelay {
    after_last_attempt: Option<Situation>,
    error: Option<String>,
}

#[derive(PartialEq)]
struct Situation {
    wanted: Duration,
    limit: Duration,
    files: Vec<Assignment>,
}

impl Situation {
    async fn read(root: &Path, wanted: Duration, limit: Duration) -> Self {
        let files = assignments(root).await;
        Self {
            wanted,
            limit,
            files,
        }
    }
}

impl ShutdownDelay {
    /// Raises the limit to `wanted` if it is lower. The host's files are under `root`. With no
    /// `wanted`, or no connection to the bus, the last attempt is forgotten.
    pub async fn apply(&mut self, logind: &Logind, root: &Path, wanted: Option<Duration>) {
        let bus = logind.bus().borrow().clone();
        let (Some(bus), Some(wanted)) = (bus, wanted) else {
            *self = Self::default();
            return;
        };
        let Ok(before) = limit(&bus).await else {
            return;
        };
        if self.after_last_attempt == Some(Situation::read(root, wanted, before).await) {
            return;
        }
        self.error = raise(&bus, root, wanted).await.err();
        let after = limit(&bus).await.unwrap_or(before);
        if after != before {
            tracing::info!("logind's limit is now {}", span(after));
        }
        logind.note_limit(after);
        self.after_last_attempt = Some(Situation::read(root, wanted, after).await);
    }

    /// Why the last attempt failed.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

/// Makes the limit at least `wanted`, and never lowers it.
async fn raise(bus: &Bus, root: &Path, wanted: Duration) -> Result<(), String> {
    let current = limit(bus).await?;
    let files = assignments(root).await;
    let others = files.iter().rfind(|a| a.file != Path::new(DROP_IN));
    // The drop-in outranks the others, so it must grant what they ask for too.
    let target = others.map_or(wanted, |other| other.limit.max(wanted));
    let drop_in_wins = files.last().is_some_and(|a| a.file == Path::new(DROP_IN));
    let enough = if drop_in_wins { target } else { wanted };
    if current >= enough {
        return Ok(());
    }

    config_files::write_drop_in(root, target)
        .await
        .map_err(|error| format!("cannot write {DROP_IN}: {error}"))?;
    let winner = assignments(root).await.pop();
    let outranked = |winner: &Assignment| {
        let file = winner.file.display();
        let limit = span(winner.limit);
        format!("{file} outranks {DROP_IN} and sets {limit}; raise or remove it")
    };
    // A reload would gain nothing, and might lower the limit.
    if let Some(winner) = winner.as_ref().filter(|winner| winner.limit <= current) {
        return Err(outranked(winner));
    }

    let expected = winner.as_ref().map_or(target, |winner| winner.limit);
    let reached = reload(bus, expected.min(target)).await?;
    match winner {
        _ if reached >= wanted => Ok(()),
        Some(winner) if winner.limit < wanted => Err(outranked(&winner)),
        _ => Err(format!(
            "logind still reports {} after reading {DROP_IN}; see `systemd-analyze cat-config systemd/logind.conf`",
            span(reached)
        )),
    }
}

/// Asks logind for the limit in force.
async fn limit(bus: &Bus) -> Result<Duration, String> {
    let read = async { logind::manager(bus).await?.inhibit_delay_max_usec().await };
    read.await
        .map(Duration::from_micros)
        .map_err(|error| format!("cannot ask logind: {error}"))
}

/// Makes logind read its config again, and returns its limit. logind reloads in the background, so
/// the limit is polled until it reaches `expected`.
async fn reload(bus: &Bus, expected: Duration) -> Result<Duration, String> {
    manager::hang_up(bus, "systemd-logind.service")
        .await
        .map_err(|error| format!("cannot make logind read its config again: {error}"))?;
    let deadline = Instant::now() + RELOAD_TIME;
    loop {
        let now = limit(bus).await;
        if now.as_ref().is_ok_and(|now| *now >= expected) || Instant::now() >= deadline {
            return now;
        }
        sleep(Duration::from_millis(100)).await;
    }
}
