//! One of the user's commands, and how it is to be ended.

use std::time::Duration;

use lastcall_core::task::Environment;

/// How long a command has between SIGTERM and SIGKILL.
pub const TERM_TO_KILL: Duration = Duration::from_secs(1);

/// What becomes of the processes that a command leaves behind when it exits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stragglers {
    /// The processes may run until the command's time is up, and are then stopped.
    Stop,
    /// The processes are left running.
    Leave,
}

/// A command to run.
pub struct Invocation<'a> {
    /// What the log calls the command. Its arguments are never logged.
    pub name: &'a str,
    pub argv: &'a [String],
    /// The variables to add to the agent's own.
    pub environment: &'a Environment,
}
