//! What Windows has no counterpart of. The agent leaves units and commands out of its settings here, so
//! a refusal below is reached only through a notice that another system wrote.

use std::path::Path;
use std::time::Duration;

use lastcall_core::pod::Pod;
use lastcall_core::protocol::Ending;
use tokio::time::Instant;

const WHY: &str = "on Windows lastcall stops only pods";
/// Why this system can stop no unit and run no command, if it cannot.
pub const NO_TASKS: Option<&str> = Some(WHY);

fn refusal() -> (Ending, Option<String>) {
    (Ending::Failed, Some(WHY.into()))
}

/// Without cgroups, a pod's exit is known only from the API server.
pub struct Exits;

impl Exits {
    pub fn start(_host_root: &Path, _on_exit: impl Fn(String)) -> Self {
        Self
    }

    pub fn follow<'a>(&self, _pods: impl Iterator<Item = &'a Pod>) {}
}

/// There is no systemd to notify.
pub enum Notifier {}

impl Notifier {
    pub fn start() -> Option<Self> {
        None
    }

    pub fn alive(&mut self, _status: String) {}

    pub async fn stopping(&self) {}
}

#[derive(Clone)]
pub struct Units;

impl Units {
    pub async fn stop(&self, _name: &str, _until: Instant) -> (Ending, Option<String>) {
        refusal()
    }

    pub async fn start_with_dependents(
        &self,
        _name: &str,
        _dependents: &[String],
        _until: Instant,
    ) -> Result<(), String> {
        Err(WHY.into())
    }

    pub async fn active_dependents(&self, _name: &str, _limit: Duration) -> Vec<String> {
        Vec::new()
    }

    pub async fn stop_timeout(&self, _name: &str) -> Option<Duration> {
        None
    }

    pub async fn reconnected(&mut self) -> bool {
        false
    }
}

pub mod process {
    use super::{Ending, refusal};
    use crate::os::command::{Invocation, Stragglers};

    pub async fn run(
        _invocation: Invocation<'_>,
        _end: impl Future<Output = ()>,
        _stragglers: Stragglers,
        report: impl FnOnce((Ending, Option<String>)),
    ) {
        report(refusal());
    }
}

/// Only the journal of units and commands, and a standalone agent's lock, are such files.
pub mod private_file {
    use std::fs::File;
    use std::io::{self, ErrorKind};
    use std::path::Path;

    pub fn create(_path: &Path) -> io::Result<File> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn open_lock(_path: &Path) -> io::Result<File> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn open_trusted(_path: &Path) -> io::Result<File> {
        Err(ErrorKind::NotFound.into())
    }
}
