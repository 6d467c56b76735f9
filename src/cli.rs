//! The commands: arguments in, text out.

mod agent;
mod check;
mod cloud_args;
mod completions;
mod config;
mod controller;
mod doctor;
mod history;
mod output;
mod pause;
mod plan;
mod rehearse;
mod report;
mod restore;
mod service;
mod status;
mod style;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use lastcall_core::config::Config;
use lastcall_core::text::{causes, printable};

use self::output::print;
use crate::files::variable;
use crate::kubernetes::Kube;
use crate::kubernetes::installed_config::{self, InstalledConfig};
use crate::observe::logging;
use crate::os::{NO_TASKS, log};

/// Gets work off a VM on Azure, AWS or Google Cloud before the VM goes away.
#[derive(Parser)]
#[command(name = "lastcall", version)]
#[command(
    after_help = "Exit status: 0 fine, 1 a finding or an unclean drain, 2 bad usage or config.\n\
        lastcall is tested against stand-ins for the three clouds, and has met none of them for real."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    // clap hands these two on to the command's own `ClusterArgs`, so they may come before it.
    /// The kubeconfig to use
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Watch for notices on this machine, and drain it before it goes
    Agent(Box<agent::Args>),
    /// Take marked nodes out of their load balancers, and keep the record of each notice
    Controller(controller::Args),
    /// Show which nodes are protected, draining or due, and what each drain waits for
    Status(status::Args),
    /// Show past notices, and who was hurt
    History(history::Args),
    /// Show what a notice would do to each pod, and why
    Plan(plan::Args),
    /// Have the running agent and controller really drain a node, on a made-up notice
    Rehearse(rehearse::Args),
    /// Report what breaks if a node, a host or a zone goes
    Check(check::Args),
    /// Validate a config file, and show the settings in force and where each came from
    Config(config::Args),
    /// Check whether this node is really protected, and give the fix for each finding
    Doctor(doctor::Args),
    /// Remove lastcall's marks from Nodes, for an emergency or an uninstall
    Restore(restore::RestoreArgs),
    /// Install or remove the Windows service
    Service(service::Args),
    /// Print a shell's completion script
    Completions(completions::CompletionsArgs),
    /// Write the man pages
    Man(completions::ManArgs),
    /// Do nothing until told to stop
    #[command(hide = true)]
    Pause,
}

/// How a command that ran to its end went. An `Err` is bad usage or config, and exits with 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fine,
    Finding,
}

/// Runs the command that the process's arguments name, and returns its exit status.
pub fn main() -> ExitCode {
    ExitCode::from(execute(parse().command))
}

fn execute(command: Command) -> u8 {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(run(command));
        // A read stuck on a dead disk or a terminal must not keep the process alive.
        runtime.shutdown_background();
        result
    });
    match result.and_then(|verdict| output::check_written().map(|()| verdict)) {
        Ok(Verdict::Fine) => 0,
        Ok(Verdict::Finding) => 1,
        Err(error) => {
            let _ = log::output().write_all(format!("error: {}\n", causes(&*error)).as_bytes());
            2
        }
    }
}

fn parse() -> Cli {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    // A kubectl plugin is typed with a space, and the usage lines should show it that way.
    if let Some(program) = arguments.first_mut().filter(|p| {
        Path::new(p)
            .file_stem()
            .is_some_and(|name| name == "kubectl-lastcall")
    }) {
        *program = "kubectl lastcall".into();
    }
    // Templates and environment files leave a variable empty to mean that it is not set.
    let unset_if_empty = |arg: Arg| match arg.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() => arg.env(None),
        _ => arg,
    };
    let command = Cli::command().mut_subcommands(|command| command.mut_args(unset_if_empty));
    Cli::from_arg_matches(&command.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
}

async fn run(command: Command) -> anyhow::Result<Verdict> {
    match command {
        Command::Pause => pause::run().await,
        Command::Status(args) => status::run(args).await,
        Command::History(args) => history::run(args).await,
        Command::Plan(args) => plan::run(args).await,
        Command::Rehearse(args) => rehearse::run(args).await,
        Command::Agent(args) => agent::run(*args).await,
        Command::Check(args) => check::run(args).await,
        Command::Config(args) => config::run(args).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Restore(args) => restore::run(args).await,
        Command::Service(args) => service::run(args).await,
        Command::Completions(args) => completions::completions(args),
        Command::Man(args) => completions::man(args),
        Command::Controller(args) => controller::run(args).await,
    }
}

fn start_logging(format: logging::Format) -> logging::Guard {
    logging::init(format, log::is_system_log(), log::output())
}

/// A VM with no Kubernetes has nothing but units and commands to stop.
fn check_standalone(standalone: bool) -> anyhow::Result<()> {
    match NO_TASKS.filter(|_| standalone) {
        Some(why) => {
            anyhow::bail!("--standalone would stop nothing: {why}; run it on a Kubernetes node")
        }
        None => Ok(()),
    }
}

/// Writes one line to standard error, with any control characters escaped.
fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}

/// Which cluster to talk to, as kubectl takes it.
#[derive(Args, Clone, Debug)]
pub struct ClusterArgs {
    /// The kubeconfig to use [default: KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "LASTCALL_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, env = "LASTCALL_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
}

impl ClusterArgs {
    pub async fn connect(&self) -> anyhow::Result<Kube> {
        Kube::connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

#[derive(Args)]
struct HostArgs {
    /// Where a standalone agent keeps its state [default: STATE_DIRECTORY, or /var/lib/lastcall]
    #[arg(long, env = "LASTCALL_STATE_DIRECTORY", value_name = "DIR")]
    state_directory: Option<PathBuf>,
    /// Where the host's files are mounted
    #[arg(
        long,
        env = "LASTCALL_HOST_ROOT",
        value_name = "DIR",
        default_value = "/"
    )]
    host_root: PathBuf,
}

impl HostArgs {
    fn state_directory(&self) -> PathBuf {
        // systemd separates several directories with colons.
        let from_systemd = || std::env::split_paths(&variable("STATE_DIRECTORY")?).next();
        let given = self.state_directory.clone().or_else(from_systemd);
        given.unwrap_or("/var/lib/lastcall".into())
    }
}

/// What a process that keeps running does about a config file with errors.
#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum OnBadConfig {
    /// Exit with 2
    #[default]
    Exit,
    /// Use the valid part, approve no event, and report the error
    Continue,
}

impl OnBadConfig {
    fn load(self, path: Option<&Path>) -> anyhow::Result<Config> {
        let (Self::Continue, Some(path)) = (self, path) else {
            return Ok(crate::files::load_config(path)?);
        };
        let (config, error) = crate::files::load_valid_part(path);
        if let Some(error) = error {
            tracing::error!("{error}");
        }
        Ok(config)
    }
}

/// How a command prints its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Output {
    #[default]
    Table,
    Json,
}

/// Reads the value of `--notice`, `--simulate-preemption` or `--wait`.
fn parse_duration(text: &str) -> Result<Duration, String> {
    lastcall_core::duration::parse(text)
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| *duration <= Duration::from_hours(24))
        .ok_or_else(|| "give a duration of at most 24h, such as 30s or 15m".into())
}

/// The name of a Node, without the `node/` that `kubectl get nodes -o name` puts before it.
fn node_name(argument: &str) -> &str {
    argument.strip_prefix("node/").unwrap_or(argument)
}

fn parse_installed(found: &InstalledConfig) -> anyhow::Result<Config> {
    Ok(Config::parse(found.text.as_bytes(), &found.name)?)
}

/// The config that the chart installed, for a command that was given none. The user is told which
/// config is used.
async fn installed_config(kube: &Kube) -> anyhow::Result<Option<Config>> {
    match installed_config::find(kube).await {
        Ok(None) => Ok(None),
        Ok(Some(found)) => {
            let config = parse_installed(&found)?;
            say(&format!("Using {}.", found.name));
            Ok(Some(config))
        }
        Err(error) if error.is(403) => {
            say(&format!(
                "Using the defaults, and not any installed config: {error}"
            ));
            Ok(None)
        }
        Err(error) => Err(error).context("cannot look for an installed config"),
    }
}
