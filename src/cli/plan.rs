//! `lastcall plan`: what a notice would do to each pod, and why.

mod render;
mod snapshot;
mod warnings;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use lastcall_core::agent::{AgentOptions, AgentState, Input};
use lastcall_core::config::Config;
use lastcall_core::protocol::{Node, Reason};
use lastcall_core::report::Report;
use lastcall_core::time::{Moment, Now};
use lastcall_core::topology::{self, Finding};

use self::snapshot::Snapshot;
use self::warnings::Warning;
use super::{ClusterArgs, Output, Verdict, print};

#[derive(clap::Args)]
pub struct Args {
    /// The Node to plan for [default: every Node]
    node: Option<String>,
    /// How much notice there is
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = super::parse_duration)]
    notice: Duration,
    /// What the notice is for
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    event: Event,
    /// The config file [default: the one installed in the cluster, or else the defaults]
    #[arg(long, env = "LASTCALL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Apply this VM tag, such as lastcall.margin=5s; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::config::tag)]
    tag: Vec<(String, String)>,
    /// Read `kubectl get nodes,pods,pdb,services,endpointslices -A -o json` (or yaml) from this
    /// file, or from standard input with `-`, and use no cluster; may be repeated
    #[arg(long = "filename", short, alias = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Exit with 1 if there is a warning, or if losing the node would break something
    #[arg(long)]
    strict: bool,
    /// How to print the plan
    #[arg(long, short, value_enum, default_value_t, ignore_case = true)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Event {
    #[default]
    Preempt,
    Terminate,
    Reboot,
    Redeploy,
    Freeze,
    Shutdown,
}

impl Event {
    fn reason(self) -> Reason {
        match self {
            Self::Preempt => Reason::SpotEviction,
            Self::Terminate => Reason::Terminate,
            Self::Reboot => Reason::Reboot,
            Self::Redeploy => Reason::Redeploy,
            Self::Freeze => Reason::Freeze,
            Self::Shutdown => Reason::Shutdown,
        }
    }
}

struct Plan<'a> {
    node: &'a str,
    group: Option<String>,
    /// There is no report if the settings ignore the event.
    report: Option<Report>,
    warnings: Vec<Warning>,
    /// What losing the node would break. This is worked out only for a node that was asked for by name.
    losses: Option<Vec<Finding>>,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let given = args
        .config
        .as_deref()
        .map(|path| crate::files::load_config(Some(path)));
    let given = given.transpose()?;
    let wanted = args.node.as_deref().map(super::node_name);
    let mut snapshot = if args.files.is_empty() {
        let kube = args.cluster.connect().await?;
        let live = Snapshot::live(&kube, wanted, given.is_none()).await;
        live.context("cannot read the cluster")?
    } else {
        Snapshot::saved(&args.files, wanted)?
    };
    let (origin, config) = match (given, snapshot.config.take()) {
        (Some(config), _) => (
            args.config.unwrap_or_default().display().to_string(),
            config,
        ),
        (None, Some(found)) => (found.name.clone(), super::parse_installed(&found)?),
        (None, None) => ("the defaults".into(), Config::default()),
    };
    for warning in config.warnings() {
        super::say(&format!("warning: {origin}: {warning}"));
    }
    let cluster = snapshot
        .topology
        .take()
        .map(|objects| objects.into_cluster());

    let plans: Vec<_> = snapshot
        .nodes
        .iter()
        .map(|node| {
            let reason = args.event.reason();
            let mut plan = plan(node, &snapshot, &config, &args.tag, reason, args.notice);
            plan.losses = cluster
                .as_ref()
                .map(|cluster| topology::losing(cluster, &node.name));
            plan
        })
        .collect();
    print(&match args.output {
        Output::Table => render::text(&plans, &origin, &snapshot.gaps),
        Output::Json => render::json(&plans, &origin, &snapshot.gaps),
    });
    let found = |plan: &Plan| !plan.warnings.is_empty() || plan.losses.iter().flatten().count() > 0;
    Ok(if args.strict && plans.iter().any(found) {
        Verdict::Finding
    } else {
        Verdict::Fine
    })
}

/// Runs the agent's own decisions on the snapshot.
fn plan<'a>(
    node: &'a Node,
    snapshot: &Snapshot,
    config: &Config,
    tags: &[(String, String)],
    reason: Reason,
    notice: Duration,
) -> Plan<'a> {
    let resolved = config.resolve(&node.labels, tags);
    let pods = snapshot.pods.get(&node.name).map_or(&[][..], Vec::as_slice);
    // The boot is long past, as a node's is when its notice comes.
    let now = Now {
        mono: Moment(0) + Duration::from_hours(24 * 365),
        wall: jiff::Timestamp::now(),
    };
    let mut state = AgentState::new(AgentOptions::default(), Arc::new(resolved.settings));
    state.handle(now, Input::PodsListed(pods.to_vec()));
    state.handle(now, Input::Serving(snapshot.serving.clone()));
    let report = state.preview_notice(now, reason, notice);
    let mut warnings: Vec<_> = resolved.problems.into_iter().map(Warning::tag).collect();
    warnings.extend(
        report
            .iter()
            .flat_map(|r| warnings::about(r, pods, &snapshot.budgets)),
    );
    Plan {
        node: &node.name,
        group: resolved.group,
        report,
        warnings,
        losses: None,
    }
}
