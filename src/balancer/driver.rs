//! Shares the controller's state between the tasks that feed it and the loop that performs its actions.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lastcall_core::controller::{Action, ControllerState, Input};
use lastcall_core::time::{Moment, Now};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// The loop turns at least this often, so that a health check can tell that it does.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// A handle on a [`ControllerState`] and its clock.
#[derive(Clone)]
pub struct Driver(Arc<Shared>);

struct Shared {
    state: Mutex<ControllerState>,
    fed: Notify,
    start: Instant,
}

impl Driver {
    pub fn new(state: ControllerState) -> Self {
        Self(Arc::new(Shared {
            state: Mutex::new(state),
            fed: Notify::new(),
            start: Instant::now(),
        }))
    }

    pub fn now(&self) -> Now {
        Now {
            mono: Moment(0) + self.0.start.elapsed(),
            wall: jiff::Timestamp::now(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, ControllerState> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_leading(&self) -> bool {
        self.state().is_leading(self.now().mono)
    }

    /// Hands over an input at once. There is no queue, so a flood of updates cannot pile up in memory.
    pub fn feed(&self, input: Input) {
        self.state().handle(self.now(), input);
        self.0.fed.notify_one();
    }

    /// Waits for an input or the reconcilers' next wake-up. This is cancel-safe.
    pub async fn turn(&self) -> Vec<Action> {
        let heartbeat = self.now().mono + HEARTBEAT;
        let wake = self
            .state()
            .wake_at()
            .map_or(heartbeat, |at| at.min(heartbeat));
        let _ = timeout_at(self.0.start + wake.since(Moment(0)), self.0.fed.notified()).await;
        let mut state = self.state();
        let actions = state.poll(self.now());
        state.poll_ended(self.now().mono);
        actions
    }
}
