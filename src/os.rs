//! The operating system: shutdowns, services, processes and clocks.
//!
//! `linux` and `windows` offer the same names, and no other module has conditional code.

pub mod clock;
pub mod command;
pub mod facts;
#[cfg(unix)]
mod linux;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
use self::linux as platform;
pub use self::platform::{
    Exits, FileStamp, HostKeeper, NO_TASKS, Notifier, ShutdownLock, Units, boot, firmware,
    host_name, log, private_file, process, service, signals, survey,
};
#[cfg(windows)]
use self::windows as platform;

/// A request to the process, by a signal or by its like on Windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Terminate,
    Interrupt,
    /// The terminal closed, or a service manager asks for a reload.
    Hangup,
}
