//! Linux with systemd.

mod access;
pub mod boot;
mod bus;
mod cgroups;
mod container_scopes;
mod file_stamp;
pub mod firmware;
pub mod host_name;
mod inhibit_delay;
pub mod log;
mod logind;
mod manager;
mod notify;
pub mod private_file;
pub mod process;
pub mod service;
mod shutdown_hold;
pub mod signals;
mod survey;
mod units;

pub use self::cgroups::Exits;
pub use self::file_stamp::FileStamp;
pub use self::logind::Logind as ShutdownLock;
pub use self::notify::Notifier;
pub use self::survey::{HostKeeper, survey};
pub use self::units::Units;

/// Why this system can stop no unit and run no command, if it cannot.
pub const NO_TASKS: Option<&str> = None;
