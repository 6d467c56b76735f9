//! Linux with systemd.

pub mod access;
pub mod bus;
pub mod cgroups;
pub mod clock;
pub mod file_stamp;
pub mod host_name;
pub mod inhibit_delay;
pub mod journal;
pub mod logind;
pub mod manager;
pub mod notify;
pub mod private_file;
pub mod process;
pub mod shutdown_hold;
pub mod signals;
pub mod units;
