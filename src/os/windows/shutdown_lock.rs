//! The agent's side of holding a shutdown. It is the same in the service's own process and in a pod.

use std::io;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::pipe::{self, Request};
use super::unsupported::Units;
use crate::os::facts::{LockStatus, ServiceState};

const RETRY: Duration = Duration::from_secs(2);
const POWER_OFF_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq)]
struct Wish {
    /// The agent has let the pending shutdown go on.
    is_released: bool,
    limit: Option<Duration>,
}

/// Clones share the lock, which `run` takes and keeps.
#[derive(Clone, Default)]
pub struct ShutdownLock {
    status: watch::Sender<LockStatus>,
    wish: watch::Sender<Wish>,
    is_shutting_down: watch::Sender<bool>,
}

impl ShutdownLock {
    pub fn status(&self) -> watch::Receiver<LockStatus> {
        self.status.subscribe()
    }

    pub fn units(&self) -> Units {
        Units
    }

    /// Lets the pending shutdown go on. Returns whether it was being held.
    pub fn release(&self) -> bool {
        let is_held = *self.is_shutting_down.borrow() && self.status.borrow().held;
        self.wish.send_modify(|wish| wish.is_released |= is_held);
        is_held
    }

    pub(super) fn set_limit(&self, limit: Option<Duration>) {
        self.wish
            .send_if_modified(|wish| std::mem::replace(&mut wish.limit, limit) != limit);
    }

    pub async fn power_off(&self) -> Result<(), String> {
        let mut command = tokio::process::Command::new("shutdown.exe");
        match timeout(POWER_OFF_TIMEOUT, command.args(["/s", "/t", "0"]).status()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(format!("shutdown.exe ended with {status}")),
            Ok(Err(error)) => Err(format!("cannot run shutdown.exe: {error}")),
            Err(_) => Err("shutdown.exe does not end".into()),
        }
    }

    /// The hold ends with the process, so there is nothing to remove.
    pub async fn close(&self) {}

    /// Follows the service for ever. `emit` gets the instant at which Windows stops waiting, or `None`
    /// when no shutdown is pending. If `hold` is false, no shutdown waits for this process.
    pub async fn run(self, hold: bool, emit: impl Fn(Option<Instant>)) {
        loop {
            let Err(error) = self.follow(hold, &emit).await;
            let limit = self.status.borrow().limit;
            self.publish(false, limit, Some(pipe::describe(&error)));
            sleep(RETRY).await;
        }
    }

    async fn follow(
        &self,
        hold: bool,
        emit: &impl Fn(Option<Instant>),
    ) -> io::Result<std::convert::Infallible> {
        let mut connection = pipe::connect().await?;
        let mut wishes = self.wish.subscribe();
        loop {
            let wish = *wishes.borrow_and_update();
            let request = Request {
                hold: hold && !wish.is_released,
                limit_ms: wish.limit.map(pipe::millis),
            };
            connection.send(&request).await?;
            loop {
                let state: ServiceState = tokio::select! {
                    state = connection.receive() => state?,
                    _ = wishes.changed() => break,
                };
                let left = state.shutdown_ms.map(|ms| Duration::from_millis(ms.into()));
                self.is_shutting_down.send_replace(left.is_some());
                self.wish.send_if_modified(|wish| {
                    left.is_none() && std::mem::take(&mut wish.is_released)
                });
                self.publish(
                    request.hold,
                    Some(Duration::from_millis(state.limit_ms.into())),
                    None,
                );
                emit(left.map(|left| Instant::now() + left));
            }
        }
    }

    fn publish(&self, held: bool, limit: Option<Duration>, error: Option<String>) {
        let new = LockStatus {
            tried: true,
            held,
            limit,
            error,
        };
        self.status
            .send_if_modified(|status| std::mem::replace(status, new.clone()) != new);
    }
}
