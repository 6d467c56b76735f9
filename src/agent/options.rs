//! What the command line tells the agent.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use lastcall_core::agent::Mode;
use lastcall_core::config::Config;

use crate::cloud::Cloud;

/// The flags of `lastcall agent`, with their defaults filled in.
pub struct Options {
    pub config: Config,
    pub config_path: Option<PathBuf>,
    /// The Node's name, or on a plain VM the host's.
    pub node: String,
    /// Without one, the Node's `providerID` names the cloud.
    pub cloud: Option<Cloud>,
    pub imds_url: reqwest::Url,
    pub listen: Option<SocketAddr>,
    pub state_directory: PathBuf,
    pub host_root: PathBuf,
    pub dry_run: bool,
    pub recheck_cluster: bool,
    /// The length of a simulated notice.
    pub simulate: Option<Duration>,
}

impl Options {
    pub(super) fn mode(&self) -> Mode {
        match (self.dry_run, self.simulate) {
            (true, _) => Mode::DryRun,
            (false, Some(_)) => Mode::Simulation,
            (false, None) => Mode::Live,
        }
    }
}
