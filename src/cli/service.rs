//! `lastcall service`: the Windows service.

use std::ffi::OsString;
use std::path::Path;

use clap::ValueEnum;

use super::{Verdict, print};
use crate::os::service;

/// Runs the agent, and gives its exit status.
pub type Work = Box<dyn FnOnce() -> u8 + Send>;

#[derive(clap::Args)]
pub struct Args {
    /// `install` copies this program to Program Files and starts it, and replaces an earlier service
    action: Action,
    /// Run no agent, and hold shutdowns for the one in the DaemonSet
    #[arg(long, conflicts_with = "flags")]
    hold_only: bool,
    /// After `--`, the flags of `lastcall agent`, with full paths
    #[arg(last = true)]
    flags: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    Install,
    Uninstall,
    /// Windows starts the service with this.
    #[value(hide = true)]
    Run,
}

pub fn run(
    args: Args,
    agent_with: fn(&[OsString]) -> anyhow::Result<Work>,
) -> anyhow::Result<Verdict> {
    let agent = (!args.hold_only)
        .then(|| agent_with(&args.flags))
        .transpose()?;
    match args.action {
        Action::Run => service::run(agent)?,
        Action::Uninstall => print(&service::uninstall()?),
        Action::Install => {
            check_files(&args.flags)?;
            let last = if args.hold_only { "--hold-only" } else { "--" };
            let words = ["service", "run", last].map(OsString::from);
            print(&service::install(
                words.into_iter().chain(args.flags).collect(),
            )?);
        }
    }
    Ok(Verdict::Fine)
}

/// A service starts in a directory of Windows' own, so a relative path would lead nowhere.
fn check_files(flags: &[OsString]) -> anyhow::Result<()> {
    let flags = Vec::from_iter(flags.iter().map(|flag| flag.to_string_lossy()));
    let words = Vec::from_iter(flags.iter().flat_map(|flag| flag.splitn(2, '=')));
    for [flag, path] in words.array_windows() {
        let is_file = || Path::new(path).is_absolute() && Path::new(path).is_file();
        if matches!(*flag, "--config" | "--kubeconfig") && !is_file() {
            anyhow::bail!("{flag} {path:?}: give the full path of a file that exists");
        }
    }
    Ok(())
}
