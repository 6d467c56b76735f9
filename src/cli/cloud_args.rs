//! The flags that choose the cloud, for `agent` and `doctor`.

use std::path::Path;

use clap::ValueEnum;
use reqwest::Url;

use crate::cloud::{Cloud, metadata};
use crate::os::firmware;

#[derive(clap::Args)]
pub struct CloudArgs {
    /// Whose notices to read. `auto` goes by the firmware, then by the Node's providerID, and else takes
    /// Azure [default: auto, but azure with --imds-url]
    #[arg(
        long,
        env = "LASTCALL_CLOUD",
        value_name = "CLOUD",
        value_enum,
        ignore_case = true
    )]
    cloud: Option<Choice>,
    /// The base URL of the cloud's metadata service [default: http://169.254.169.254]
    #[arg(long, env = "LASTCALL_IMDS_URL", value_name = "URL", value_parser = metadata::parse_url)]
    imds_url: Option<Url>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Choice {
    Auto,
    Azure,
    Aws,
    Gce,
    None,
}

impl CloudArgs {
    /// The cloud, unless only a Node could tell.
    pub fn cloud(&self, host_root: &Path) -> Option<Cloud> {
        match self.cloud {
            None if self.imds_url.is_some() => Some(Cloud::Azure),
            None | Some(Choice::Auto) => {
                Cloud::of_firmware(|field| firmware::read(host_root, field))
            }
            Some(Choice::Azure) => Some(Cloud::Azure),
            Some(Choice::Aws) => Some(Cloud::Aws),
            Some(Choice::Gce) => Some(Cloud::Gce),
            Some(Choice::None) => Some(Cloud::None),
        }
    }

    pub fn url(&self) -> anyhow::Result<Url> {
        Ok(self
            .imds_url
            .clone()
            .unwrap_or(metadata::DEFAULT_URL.parse()?))
    }
}
