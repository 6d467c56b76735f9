//! Linux has a systemd unit in place of the Windows service.

use std::ffi::OsString;

pub const IS_SUPPORTED: bool = false;
const REFUSAL: &str = "this command is for Windows; on Linux the .deb installs lastcall.service";

pub fn install(_arguments: Vec<OsString>) -> anyhow::Result<String> {
    anyhow::bail!(REFUSAL)
}

pub fn uninstall() -> anyhow::Result<String> {
    anyhow::bail!(REFUSAL)
}

pub fn run(_agent: Option<Box<dyn FnOnce() -> u8 + Send>>) -> anyhow::Result<()> {
    anyhow::bail!(REFUSAL)
}
