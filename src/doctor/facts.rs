//! What was seen. `None` is something that could not be learnt, and is never held against the node.

use std::time::Duration;

use lastcall_core::protocol::Node;

use crate::os::linux::inhibit_delay::Assignment;

#[derive(Clone, Debug)]
pub struct Facts {
    pub azure: Azure,
    pub host: Host,
    /// Absent when standalone.
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Azure {
    /// Why Scheduled Events cannot be read.
    pub failure: Option<String>,
    /// The VM's name in instance metadata, or why that cannot be read.
    pub name: Option<Result<String, String>>,
    pub ignored_tags: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub logind: Result<Logind, String>,
    /// The file that sets logind's limit.
    pub winner: Option<Assignment>,
    /// Why the agent's try at `shutdownDelay` failed.
    pub raise_failure: Option<String>,
    pub systemd_version: Option<String>,
    /// What the kernel runs when the hypervisor asks for a shutdown.
    pub poweroff_command: Option<String>,
    /// Each with the reason.
    pub bad_units: Vec<(String, String)>,
    pub bad_commands: Vec<(String, String)>,
    pub state_failure: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Logind {
    pub limit: Duration,
    /// The `who` of each delay lock on shutdown.
    pub lock_holders: Vec<String>,
    pub shutting_down: bool,
}

#[derive(Clone, Debug)]
pub enum Cluster {
    Unreachable(String),
    NoSuchNode(String),
    Seen(Box<Seen>),
}

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub node: Option<Node>,
    /// Such as `patch nodes`.
    pub denied: Vec<String>,
    /// The answer to a dry run of the mark.
    pub mark_refusal: Option<String>,
    /// The leader, or why there is none.
    pub controller: Option<Result<String, String>>,
    pub kured: bool,
}
