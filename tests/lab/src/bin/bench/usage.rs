//! What a process has cost, by the kernel's count.

use std::process::Command;
use std::time::Duration;

use lab::{Process, millis};

fn read(process: &Process, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{file}", process.pid())).expect("a live process")
}

/// A field of `/proc/PID/status`, in MiB. `VmHWM` is the peak, with the binary's own pages.
pub fn memory(process: &Process, field: &str) -> f64 {
    let status = read(process, "status");
    let line = status.lines().find(|line| line.starts_with(field));
    let kib = line.and_then(|line| line.split_whitespace().nth(1)?.parse::<f64>().ok());
    kib.expect("a size") / 1024.0
}

/// User and system time of all threads, in the kernel's steps of 10 ms.
pub fn cpu(process: &Process) -> Duration {
    let stat = read(process, "stat");
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    let ticks = fields.skip(11).take(2).map(|n| n.parse::<u64>().unwrap());
    millis(10 * ticks.sum::<u64>())
}

pub fn open_files(process: &Process) -> usize {
    let files = std::fs::read_dir(format!("/proc/{}/fd", process.pid()));
    files.expect("a live process").count()
}

/// The bytes received so far on the TCP connections that the process has open.
pub fn received(process: &Process) -> u64 {
    let sockets = Command::new("ss").args(["-tipHO"]).output().expect("ss");
    let (sockets, own) = (
        String::from_utf8_lossy(&sockets.stdout),
        format!("pid={},", process.pid()),
    );
    let fields = sockets
        .lines()
        .filter(|line| line.contains(&own))
        .flat_map(str::split_whitespace);
    fields
        .filter_map(|field| field.strip_prefix("bytes_received:")?.parse::<u64>().ok())
        .sum()
}
