//! `lastcall service`: the Windows service.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Parser, ValueEnum};

use super::{Command, Verdict, agent, print};
use crate::os::service;

/// Runs the agent, and gives its exit status.
type Work = Box<dyn FnOnce() -> u8 + Send>;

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
    // These two are global flags, which would otherwise be accepted here and then be lost.
    #[arg(long, hide = true)]
    kubeconfig: Option<PathBuf>,
    #[arg(long, hide = true)]
    context: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    Install,
    Uninstall,
    /// Windows starts the service with this.
    #[value(hide = true)]
    Run,
}

/// The flags of `lastcall agent`, as the service has them.
#[derive(Parser)]
#[command(name = "lastcall service install --", no_binary_name = true)]
struct AgentFlags {
    #[command(flatten)]
    args: agent::Args,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    anyhow::ensure!(
        args.kubeconfig.is_none() && args.context.is_none(),
        "--kubeconfig and --context are flags of the agent; give them after `--`"
    );
    let agent = (!args.hold_only).then(|| AgentFlags::parse_from(&args.flags).args);
    match args.action {
        Action::Run => {
            service::run(agent.map(|agent| -> Work {
                Box::new(|| super::execute(Command::Agent(agent.into())))
            }))?
        }
        Action::Uninstall => print(&service::uninstall()?),
        Action::Install => {
            // An earlier service is still running, and must not be replaced by one that cannot start.
            if let Some(agent) = agent.filter(|_| service::IS_SUPPORTED) {
                check_files(&args.flags)?;
                agent.check_for_service().await?;
            }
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
            anyhow::bail!("{flag} {path}: give the full path of a file that exists");
        }
    }
    Ok(())
}
