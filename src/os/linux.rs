//! Linux with systemd.

pub mod cgroups;
pub mod clock;
pub mod inhibit_delay;
pub mod logind;
pub mod manager;
pub mod notify;
pub mod process;
pub mod signals;
pub mod units;
