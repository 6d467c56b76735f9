//! `lastcall plan`: what a notice would do to each pod, and why.

mod losses;
mod render;
mod snapshot;
mod warnings;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use lastcall_core::config::Config;
use lastcall_core::forecast::{Forecast, Forecaster, Question};
use lastcall_core::protocol::{Node, Reason};
use lastcall_core::time::{Moment, Now};

use self::losses::Losses;
use self::snapshot::Snapshot;
use self::warnings::Warning;
use super::{ClusterArgs, Output, Verdict, print};
use crate::kubernetes::Kube;
use crate::kubernetes::topology::Objects;

#[derive(clap::Args)]
pub struct Args {
    /// The Node to plan for [default: every Node]
    node: Option<String>,
    /// How much notice there is [default: the least that Azure gives for the event, such as 30s
    /// for preempt and 15m for reboot]
    #[arg(long, value_name = "DURATION", value_parser = super::parse_duration)]
    notice: Option<Duration>,
    /// What the notice is for
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    event: Event,
    /// The config file [default: the one installed in the cluster, or else the defaults]
    #[arg(long, env = "LASTCALL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Apply this VM tag, such as lastcall.margin=5s; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::config::tag)]
    tag: Vec<(String, String)>,
    /// Read `kubectl get nodes,pods,pdb,services,endpointslices,deployments,quota -A -o json` (or
    /// yaml) from this file, or from standard input with `-`, and use no cluster; may be repeated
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

    /// Azure's documented minimums. A shutdown's notice is logind's limit, which no cluster shows.
    fn usual_notice(self) -> Duration {
        match self {
            Self::Preempt | Self::Shutdown => Duration::from_secs(30),
            Self::Terminate => Duration::from_mins(5),
            Self::Redeploy => Duration::from_mins(10),
            Self::Reboot | Self::Freeze => Duration::from_mins(15),
        }
    }
}

struct Plan<'a> {
    node: &'a str,
    group: Option<String>,
    /// There is no forecast if the settings ignore the event.
    forecast: Option<Forecast>,
    warnings: Vec<Warning>,
    /// What losing the node would break. This is worked out only for a node that was asked for by name.
    losses: Option<Losses>,
}

/// The notice to plan for, and the settings that it meets.
struct Scenario<'a> {
    config: &'a Config,
    tags: &'a [(String, String)],
    reason: Reason,
    notice: Duration,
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
        let mut live = live.context("cannot read the cluster")?;
        if wanted.is_some() {
            let topology = Objects::list(&kube).await;
            live.topology = Some(topology.context("cannot read the cluster")?);
        }
        live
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

    let scenario = Scenario {
        config: &config,
        tags: &args.tag,
        reason: args.event.reason(),
        notice: args.notice.unwrap_or(args.event.usual_notice()),
    };
    let mut plans = plan_all(&snapshot, wanted, &scenario);
    for plan in &mut plans {
        let losses = |cluster| Losses::of(cluster, plan.node, plan.forecast.as_ref());
        plan.losses = cluster.as_ref().map(losses);
    }
    print(&match args.output {
        Output::Table => render::text(&plans, &origin, &snapshot.gaps),
        Output::Json => render::json(&plans, &origin, &snapshot.gaps),
    });
    let found = |plan: &Plan| {
        !plan.warnings.is_empty() || plan.losses.as_ref().is_some_and(Losses::break_something)
    };
    Ok(if args.strict && plans.iter().any(found) {
        Verdict::Finding
    } else {
        Verdict::Fine
    })
}

/// What a real preemption of `node` would do under the installed config, and what that leaves out.
pub(super) async fn preemption(
    kube: &Kube,
    node: &str,
    notice: Duration,
) -> anyhow::Result<(Option<Forecast>, Vec<String>)> {
    let snapshot = Snapshot::live(kube, Some(node), true).await?;
    let config = snapshot.config.as_ref().map(super::parse_installed);
    let scenario = Scenario {
        config: &config.transpose()?.unwrap_or_default(),
        tags: &[],
        reason: Reason::SpotEviction,
        notice,
    };
    let plan = plan_all(&snapshot, Some(node), &scenario).pop();
    Ok((plan.and_then(|plan| plan.forecast), snapshot.gaps))
}

/// Plans for the node that is `wanted`, or else for each node as if it alone had the notice.
fn plan_all<'a>(
    snapshot: &'a Snapshot,
    wanted: Option<&str>,
    scenario: &Scenario,
) -> Vec<Plan<'a>> {
    let mut forecaster = Forecaster::new(&snapshot.objects, &snapshot.nodes);
    // The boot is long past, as a node's is when its notice comes.
    let now = Now {
        mono: Moment(0) + Duration::from_hours(24 * 365),
        wall: jiff::Timestamp::now(),
    };
    let plan = |node: &'a Node| {
        let resolved = scenario.config.resolve(&node.labels, scenario.tags);
        let question = Question {
            node,
            pods: snapshot.pods.get(&node.name).map_or(&[], Vec::as_slice),
            settings: Arc::new(resolved.settings),
            reason: scenario.reason,
            notice: scenario.notice,
        };
        let forecast = forecaster.forecast(now, &question);
        let mut warnings: Vec<_> = resolved.problems.into_iter().map(Warning::tag).collect();
        warnings.extend(forecast.iter().flat_map(warnings::about));
        Plan {
            node: &node.name,
            group: resolved.group,
            forecast,
            warnings,
            losses: None,
        }
    };
    let is_wanted = |node: &&Node| wanted.is_none_or(|name| name == node.name);
    snapshot.nodes.iter().filter(is_wanted).map(plan).collect()
}
