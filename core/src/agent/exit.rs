//! When the process exits after a signal or a simulation, and whether it exits cleanly.

use std::time::Duration;

use super::options::Mode;
use crate::action::{Action, Exit, Step};
use crate::time::Moment;

/// How long an exit waits for the drain's last write.
const LAST_WRITE: Duration = Duration::from_secs(3);
/// How long a simulation's exit waits for its restore.
const LAST_RESTORE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct PendingExit {
    /// The exit that has been earned so far, once one has been requested.
    exit: Option<Exit>,
    no_later_than: Option<Moment>,
}

/// What an exit waits for.
#[derive(Clone, Copy, Debug)]
pub struct Unfinished {
    /// A drain or an undo is under way. Each has its own bound.
    pub work: bool,
    /// The Node lacks the drain's last state, or still has a simulation's marks.
    pub write: bool,
    pub approval: bool,
}

impl PendingExit {
    pub fn is_requested(&self) -> bool {
        self.exit.is_some()
    }

    /// An exit that is already unclean stays so.
    pub fn request(&mut self, exit: Exit) {
        if self.exit != Some(Exit::Unclean) {
            self.exit = Some(exit);
        }
    }

    pub fn request_at_once(&mut self, now: Moment) {
        self.request(Exit::Unclean);
        self.no_later_than = Some(now);
    }

    pub fn poll(&mut self, step: &mut Step, mode: Mode, unfinished: Unfinished) {
        let Some(exit) = self.exit else { return };
        let is_simulation = mode == Mode::Simulation;
        if !unfinished.work {
            let patience = if is_simulation {
                LAST_RESTORE
            } else {
                LAST_WRITE
            };
            self.no_later_than.get_or_insert(step.now.mono + patience);
        }
        let waits = unfinished.work || unfinished.write || unfinished.approval;
        if !waits || self.no_later_than.is_some_and(|at| step.reached(at)) {
            let leaves_marks = is_simulation && unfinished.write;
            step.act(Action::Exit(if leaves_marks {
                Exit::Unclean
            } else {
                exit
            }));
        }
    }
}
