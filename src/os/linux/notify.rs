//! Readiness, the status line and the watchdog of a `Type=notify` unit.

use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

const QUEUE: usize = 16;
const PET_EVERY: Duration = Duration::from_secs(1);
const LAST_WORD: Duration = Duration::from_millis(500);

enum Job {
    Alive(String),
    Stopping(oneshot::Sender<()>),
}

/// Sends from a thread of its own, since a send blocks while systemd is too busy to read.
pub struct Notifier {
    jobs: SyncSender<Job>,
    last: Option<(String, Instant)>,
}

impl Notifier {
    /// Absent unless systemd is listening.
    pub fn start() -> Option<Self> {
        std::env::var_os("NOTIFY_SOCKET")?;
        let (jobs, queue) = mpsc::sync_channel(QUEUE);
        let send = move || {
            let mut first = true;
            for job in queue {
                let _ = match job {
                    Job::Alive(line) => {
                        let states = [NotifyState::Status(&line), NotifyState::Watchdog];
                        let ready = std::mem::take(&mut first).then_some(NotifyState::Ready);
                        sd_notify::notify(&Vec::from_iter(states.into_iter().chain(ready)))
                    }
                    Job::Stopping(_sent) => sd_notify::notify(&[NotifyState::Stopping]),
                };
            }
        };
        std::thread::Builder::new().spawn(send).ok()?;
        Some(Self { jobs, last: None })
    }

    /// The first call also says that the service is ready.
    pub fn alive(&mut self, status: String) {
        let said = |(line, at): &(String, Instant)| *line == status && at.elapsed() < PET_EVERY;
        if !self.last.as_ref().is_some_and(said) {
            let _ = self.jobs.try_send(Job::Alive(status.clone()));
            self.last = Some((status, Instant::now()));
        }
    }

    pub async fn stopping(&self) {
        let (sent, wait) = oneshot::channel();
        let _ = self.jobs.try_send(Job::Stopping(sent));
        let _ = timeout(LAST_WORD, wait).await;
    }
}
