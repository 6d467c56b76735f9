//! Tells systemd that a `Type=notify` unit is ready and alive, and sets its status line.

use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

const QUEUE_LENGTH: usize = 16;
const WATCHDOG_INTERVAL: Duration = Duration::from_secs(1);
const STOPPING_TIMEOUT: Duration = Duration::from_millis(500);

enum Notification {
    Alive {
        status: String,
    },
    /// Dropping `sent` tells the caller that the notification has gone out.
    Stopping {
        sent: oneshot::Sender<()>,
    },
}

struct LastStatus {
    status: String,
    at: Instant,
}

/// Sends notifications from a thread of its own, since a send blocks while systemd is too busy to
/// read.
pub struct Notifier {
    sender: SyncSender<Notification>,
    last: Option<LastStatus>,
}

impl Notifier {
    /// Returns `None` unless systemd is listening.
    pub fn start() -> Option<Self> {
        std::env::var_os("NOTIFY_SOCKET")?;
        let (sender, queue) = mpsc::sync_channel(QUEUE_LENGTH);
        let send = move || {
            let mut first = true;
            for notification in queue {
                let _ = match notification {
                    Notification::Alive { status } => {
                        let states = [NotifyState::Status(&status), NotifyState::Watchdog];
                        let ready = std::mem::take(&mut first).then_some(NotifyState::Ready);
                        sd_notify::notify(&Vec::from_iter(states.into_iter().chain(ready)))
                    }
                    Notification::Stopping { sent: _sent } => {
                        sd_notify::notify(&[NotifyState::Stopping])
                    }
                };
            }
        };
        std::thread::Builder::new().spawn(send).ok()?;
        Some(Self { sender, last: None })
    }

    /// Resets the watchdog and sets the status line. The first call also reports that the service
    /// is ready. An unchanged status is sent at most once in `WATCHDOG_INTERVAL`.
    pub fn alive(&mut self, status: String) {
        if let Some(last) = &self.last
            && last.status == status
            && last.at.elapsed() < WATCHDOG_INTERVAL
        {
            return;
        }
        self.last = Some(LastStatus {
            status: status.clone(),
            at: Instant::now(),
        });
        let _ = self.sender.try_send(Notification::Alive { status });
    }

    /// Reports that the service is stopping, and waits briefly for that to be sent.
    pub async fn stopping(&self) {
        let (sent, wait) = oneshot::channel();
        let _ = self.sender.try_send(Notification::Stopping { sent });
        let _ = timeout(STOPPING_TIMEOUT, wait).await;
    }
}
