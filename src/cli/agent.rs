//! `lastcall agent`: reads the flags, and runs the agent until it exits.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use lastcall_core::action::Exit;
use lastcall_core::report::Report;

use super::cloud_args::CloudArgs;
use super::{ClusterArgs, HostArgs, OnBadConfig, Verdict, print, report};
use crate::agent::{Options, Starting};
use crate::cloud::Cloud;
use crate::files::variable;
use crate::observe::{http, logging};

const DEFAULT_LISTEN: ([u8; 4], u16) = ([0, 0, 0, 0], 19730);

#[derive(clap::Args)]
pub struct Args {
    /// The config file, which is read again when it changes
    #[arg(long, env = "LASTCALL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// What to do if the config file has an error at the start
    #[arg(
        long,
        env = "LASTCALL_ON_BAD_CONFIG",
        value_name = "WHAT",
        value_enum,
        default_value_t,
        ignore_case = true
    )]
    on_bad_config: OnBadConfig,
    /// This machine's Node [default: NODE_NAME, or the host name]
    #[arg(long, env = "LASTCALL_NODE", value_name = "NAME")]
    node: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    cloud: CloudArgs,
    /// Where to serve /healthz, /readyz, /metrics, /status and /lb [default: 0.0.0.0:19730, but
    /// nowhere in a simulation or a dry run]
    #[arg(long, env = "LASTCALL_LISTEN", value_name = "ADDRESS", value_parser = http::parse_listen)]
    listen: Option<SocketAddr>,
    /// Use no Kubernetes: stop only the units and run the commands of the config
    #[arg(long, env = "LASTCALL_STANDALONE", value_parser = BoolishValueParser::new())]
    standalone: bool,
    /// Change nothing, and report what each notice would have done
    #[arg(long, env = "LASTCALL_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    /// Really drain, on a made-up preemption with this much notice; then report, restore and exit
    #[arg(long, env = "LASTCALL_SIMULATE_PREEMPTION", value_name = "NOTICE")]
    #[arg(num_args = 0..=1, default_missing_value = "30s", value_parser = super::parse_duration)]
    simulate_preemption: Option<Duration>,
    /// Repeat the check of permissions, admission and the controller while idle, about once in 30 s
    /// for the whole cluster
    #[arg(long, env = "LASTCALL_RECHECK_CLUSTER", value_parser = BoolishValueParser::new())]
    recheck_cluster: bool,
    #[command(flatten)]
    host: HostArgs,
    #[arg(
        long,
        env = "LASTCALL_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    #[arg(ignore_case = true, help = "How log lines are written")]
    log_format: logging::Format,
}

impl Args {
    /// Finds what would keep a service with these flags from starting.
    pub(super) async fn check_for_service(&self) -> anyhow::Result<()> {
        super::check_standalone(self.standalone)?;
        self.on_bad_config.load(self.config.as_deref())?;
        self.cloud.url()?;
        anyhow::ensure!(
            self.cluster.kubeconfig.is_some(),
            "a service does not have your KUBECONFIG; give --kubeconfig FILE after `--`"
        );
        self.cluster.connect().await.map(drop)
    }
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let _log = super::start_logging(args.log_format);
    super::check_standalone(args.standalone)?;
    let for_real = !args.dry_run && args.simulate_preemption.is_none();
    // On a laptop the host name is no Node's, and a guess is not what anyone means to drain.
    let node = named_node(args.node)
        .or_else(|| (for_real || args.standalone).then(host_name))
        .context("which Node? Pass --node NAME, with a name from `kubectl get nodes`")?;
    let mut config = args.on_bad_config.load(args.config.as_deref())?;
    match (&args.config, args.standalone) {
        (None, true) => tracing::warn!("there is nothing to stop without --config"),
        // The defaults could evict a pod that the installed config protects.
        (None, false) if args.simulate_preemption.is_some() => {
            let installed = super::installed_config(&args.cluster.connect().await?).await?;
            config = installed.unwrap_or(config);
        }
        _ => {}
    }
    let options = Options {
        config,
        config_path: args.config,
        node,
        cloud: args
            .cloud
            .cloud(&args.host.host_root)
            .or(args.standalone.then(Cloud::default)),
        imds_url: args.cloud.url()?,
        listen: args.listen.or(for_real.then_some(DEFAULT_LISTEN.into())),
        state_directory: args.host.state_directory(),
        host_root: args.host.host_root,
        dry_run: args.dry_run,
        recheck_cluster: args.recheck_cluster,
        simulate: args.simulate_preemption,
    };
    let starting = Starting::new(options, args.standalone).await?;
    let kube = if args.standalone {
        None
    } else {
        let kube = args.cluster.connect().await;
        Some(kube.context("on a VM with no Kubernetes, pass --standalone. Otherwise")?)
    };
    let show = if args.dry_run {
        show_preview
    } else {
        show_result
    };
    Ok(match starting.run(kube, show).await? {
        Exit::Fine => Verdict::Fine,
        Exit::Unclean => Verdict::Finding,
    })
}

fn show_preview(report: &Report) {
    logging::flush();
    print(&report::dry_run(report));
}

fn show_result(report: &Report) {
    logging::flush();
    let items = report.rows.iter().map(|row| &row.record);
    print(&report::happened(&report.notice, items, &report.left_alone));
}

/// The Node that the flag names, or else `NODE_NAME`.
pub(super) fn named_node(flag: Option<String>) -> Option<String> {
    let name = flag
        .filter(|name| !name.is_empty())
        .or_else(|| variable("NODE_NAME"))?;
    Some(name.trim().to_ascii_lowercase())
}

/// The host's name in lower case, as the kubelet names its Node.
pub(super) fn host_name() -> String {
    let name = crate::os::host_name::read();
    name.trim().to_ascii_lowercase()
}
