//! The service's side of the pipe: it tells agents of a shutdown, and waits until none holds it.

use std::io;
use std::time::Duration;

use tokio::net::windows::named_pipe::{NamedPipeServer, ServerOptions};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::preshutdown;
use crate::os::facts::ServiceState;
use crate::os::windows::pipe::{self, Connection, Request};

#[derive(Clone, Copy)]
struct State {
    limit: Duration,
    holders: usize,
    /// When Windows stops waiting for the service.
    deadline: Option<Instant>,
}

#[derive(Clone)]
pub struct Holder(watch::Sender<State>);

impl Holder {
    pub fn start() -> io::Result<Self> {
        let first = ServerOptions::new()
            .first_pipe_instance(true)
            .create(pipe::PATH)?;
        let holder = Self(watch::Sender::new(State {
            limit: preshutdown::timeout(),
            holders: 0,
            deadline: None,
        }));
        tokio::spawn(holder.clone().accept(first));
        Ok(holder)
    }

    /// Returns when the shutdown that `began` may go on.
    pub async fn hold_shutdown(&self, began: Instant) {
        let deadline = began + self.0.borrow().limit;
        self.0.send_modify(|state| state.deadline = Some(deadline));
        let _ = timeout_at(
            deadline,
            self.0.subscribe().wait_for(|state| state.holders == 0),
        )
        .await;
    }

    async fn accept(self, mut waiting: NamedPipeServer) {
        loop {
            let connected = waiting.connect().await;
            let Ok(next) = ServerOptions::new().create(pipe::PATH) else {
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let client = std::mem::replace(&mut waiting, next);
            if connected.is_ok() {
                tokio::spawn(self.clone().serve(Connection::new(client)));
            }
        }
    }

    async fn serve(self, mut client: Connection<NamedPipeServer>) {
        let mut changes = self.0.subscribe();
        let mut holds = false;
        loop {
            tokio::select! {
                request = client.receive::<Request>() => {
                    let Ok(request) = request else { break };
                    self.count(std::mem::replace(&mut holds, request.hold), request.hold);
                    if let Some(ms) = request.limit_ms {
                        self.set_limit(Duration::from_millis(ms.into()));
                    }
                }
                _ = changes.changed() => {}
            }
            let state = *changes.borrow_and_update();
            let left = |at: Instant| pipe::millis(at.saturating_duration_since(Instant::now()));
            let message = ServiceState {
                limit_ms: pipe::millis(state.limit),
                holders: state.holders,
                shutdown_ms: state.deadline.map(left),
            };
            if client.send(&message).await.is_err() {
                break;
            }
        }
        self.count(holds, false);
    }

    fn count(&self, held: bool, holds: bool) {
        self.0.send_if_modified(|state| {
            state.holders = state.holders + usize::from(holds) - usize::from(held);
            held != holds
        });
    }

    fn set_limit(&self, limit: Duration) {
        let state = *self.0.borrow();
        if state.limit != limit
            && state.deadline.is_none()
            && preshutdown::set_timeout(limit).is_ok()
        {
            self.0.send_modify(|state| state.limit = limit);
        }
    }
}
