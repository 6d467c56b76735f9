//! What the kernel says of the present boot.

use std::fs::read_to_string;
use std::time::Duration;

pub fn uptime() -> Option<Duration> {
    let seconds = read_to_string("/proc/uptime")
        .ok()?
        .split(' ')
        .next()?
        .parse()
        .ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}

pub fn id() -> Option<String> {
    let id = read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().to_owned())
}
