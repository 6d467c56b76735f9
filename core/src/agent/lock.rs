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

/// During a shutdown, the earlier of the system's own limit and the deadline of any event that ends
/// the VM.
///
/// An event's deadline does not count if it had already passed when the shutdown began, or when the
/// agent first saw the event. A cloud starts a reboot by asking the guest to shut down.
fn deadline(warnings: &WarningSet) -> Option<Moment> {
    let shutdown = warnings.shutdown()?;
    let still_ahead = warnings
        .draining_events()
        .map(|(event, _)| event)
        .filter(|event| event.reason.ends_the_vm())
        .filter(|event| event.deadline.mono > event.since.max(shutdown.since))
        .map(|event| event.deadline.mono);
    Some(still_ahead.fold(shutdown.deadline.mono, Moment::min))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Reason;
    use crate::warning::{Timing, Warning, Warnings};

    /// When the lock goes in a drain that never ends, with a 60 s shutdown and an event 20 s away.
    fn released_at(reason: Reason) -> Option<Moment> {
        let mut settings = Settings::default();
        settings.events.freeze.action = crate::config::EventAction::Drain;
        let mut step = Step::at(0);
        let mut warnings = WarningSet::default();
        let event = Warning::new("id", reason, Timing::At(Step::at(20_000).now.wall));
        let reply = Warnings {
            list: vec![event],
            ..Warnings::default()
        };
        warnings.on_reply(step.now, reply, &settings);
        let shutdown = Shutdown::Pending(Moment(60_000));
        warnings.on_shutdown(step.now, shutdown);
        warnings.active(&mut step.alarm, &settings);

        let mut lock = ShutdownLock::default();
        lock.on_shutdown(shutdown);
        lock.poll(&mut step, &warnings, &settings, true);
        step.finish().wake
    }

    #[test]
    fn only_an_event_that_ends_the_vm_bounds_the_lock() {
        assert_eq!(released_at(Reason::SpotEviction), Some(Moment(18_000)));
        assert_eq!(released_at(Reason::Freeze), Some(Moment(58_000)));
    }
}
