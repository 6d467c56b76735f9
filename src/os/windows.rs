//! Windows, where lastcall's own service takes the place of logind.

pub mod boot;
pub mod firmware;
pub mod host_name;
pub mod log;
mod pipe;
pub mod service;
mod shutdown_lock;
pub mod signals;
mod survey;
mod unsupported;

use std::path::Path;
use std::time::SystemTime;

pub use self::shutdown_lock::ShutdownLock;
pub use self::survey::{HostKeeper, survey};
pub use self::unsupported::{Exits, NO_TASKS, Notifier, Units, private_file, process};

/// The name of the service, and of its source in the event log.
const NAME: &str = "lastcall";

/// A value that differs after a file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStamp(u64, Option<SystemTime>, Option<SystemTime>);

impl FileStamp {
    /// Follows symbolic links, as a ConfigMap mount needs. Returns `None` if there is no file.
    pub fn of(path: &Path) -> Option<Self> {
        let file = std::fs::metadata(path).ok()?;
        Some(Self(file.len(), file.created().ok(), file.modified().ok()))
    }
}
