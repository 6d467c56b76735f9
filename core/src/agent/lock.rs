//! When the shutdown lock is released: once the drain is over, or when its time is up.

use crate::action::{Action, Step};
use crate::config::Settings;
use crate::time::Moment;
use crate::warning::{Shutdown, WarningSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// The system has not said whether a shutdown is pending. One that is known only from the Node
    /// may be long over, so it releases nothing.
    #[default]
    Unheard,
    Held,
    Released,
}

#[derive(Clone, Debug, Default)]
pub struct ShutdownLock {
    state: State,
}

impl ShutdownLock {
    /// The loop takes the lock again when a shutdown is cancelled.
    pub fn on_shutdown(&mut self, shutdown: Shutdown) {
        if shutdown == Shutdown::NotPending || self.state == State::Unheard {
            self.state = State::Held;
        }
    }

    pub fn poll(
        &mut self,
        step: &mut Step,
        warnings: &WarningSet,
        settings: &Settings,
        is_draining: bool,
    ) {
        let Some(deadline) = deadline(warnings).filter(|_| self.state == State::Held) else {
            return;
        };
        let has_work = is_draining || warnings.shutdown_awaits_lead(settings);
        if !has_work || step.reached(deadline - settings.margin) {
            self.state = State::Released;
            step.act(Action::ReleaseLock);
        }
    }
}

/// During a shutdown, the earlier of the system's own limit and any event's deadline.
///
/// An event's deadline does not count if it had already passed when the shutdown began, or when the
/// agent first saw the event. A cloud starts a reboot by asking the guest to shut down.
fn deadline(warnings: &WarningSet) -> Option<Moment> {
    let shutdown = warnings.shutdown()?;
    let still_ahead = warnings
        .draining_events()
        .map(|(event, _)| event)
        .filter(|event| event.deadline.mono > event.since.max(shutdown.since))
        .map(|event| event.deadline.mono);
    Some(still_ahead.fold(shutdown.deadline.mono, Moment::min))
}
