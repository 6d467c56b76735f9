//! What the operating system shows of shutdowns and of the config's units and commands, as plain data.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// lastcall's own drop-in. Drop-ins are sorted by name, whatever their directory, so this one wins
/// over the kubelet's `99-` and over `unattended-upgrades-`. The next boot removes it with /run.
pub const DROP_IN: &str = "/run/systemd/logind.conf.d/zz-lastcall.conf";

/// The state of the agent's own lock on shutdowns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockStatus {
    /// Whether the first attempt to reach logind or the service has ended, in success or not.
    pub tried: bool,
    pub held: bool,
    /// How long a shutdown can be held: logind's `InhibitDelayMaxSec`, or the preshutdown timeout.
    pub limit: Option<Duration>,
    /// Why a shutdown would go unheard, or not be held up.
    pub error: Option<String>,
}

#[derive(Clone, Debug)]
pub struct HostFacts {
    pub shutdown: ShutdownFacts,
    /// Why this system runs none of the config's units and commands, if the config has any.
    pub tasks_ignored: Option<&'static str>,
    pub bad_units: Vec<Unusable>,
    pub bad_commands: Vec<Unusable>,
    /// Why a standalone agent cannot write to its state directory.
    pub state_error: Option<String>,
}

/// A unit or a program that the config names, and that a drain could not use.
#[derive(Clone, Debug)]
pub struct Unusable {
    pub name: String,
    pub why: String,
}

#[derive(Clone, Debug)]
pub enum ShutdownFacts {
    Systemd(Box<SystemdFacts>),
    /// On Windows, lastcall's own service holds shutdowns.
    Service(Result<ServiceState, String>),
}

#[derive(Clone, Debug)]
pub struct SystemdFacts {
    pub logind: Result<LogindState, String>,
    /// The config file that has the last word on logind's limit.
    pub limit_file: Option<Assignment>,
    /// Why the agent could not raise logind's limit to `shutdownDelay`.
    pub raise_error: Option<String>,
    pub systemd_version: Option<String>,
    /// What the kernel runs when the hypervisor asks for a shutdown.
    pub poweroff_command: Option<String>,
    /// Whether a unit would hold a shutdown that goes round logind.
    pub has_hold: bool,
    /// Why the agent could not make that unit.
    pub hold_error: Option<String>,
}

/// What logind reports at one moment, about every process's locks.
#[derive(Clone, Debug)]
pub struct LogindState {
    /// logind's `InhibitDelayMaxSec`.
    pub limit: Duration,
    /// The `who` of each delay lock on shutdown.
    pub lock_holders: Vec<String>,
    pub shutting_down: bool,
}

/// A file that sets `InhibitDelayMaxSec`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The file's path on the host, without the `root` that it is mounted under.
    pub file: PathBuf,
    pub limit: Duration,
}

/// What the Windows service tells each of its clients, whenever that changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceState {
    /// The service's preshutdown timeout.
    pub limit_ms: u32,
    /// How many agents a shutdown would wait for.
    pub holders: usize,
    /// How much longer the pending shutdown waits.
    pub shutdown_ms: Option<u32>,
}
