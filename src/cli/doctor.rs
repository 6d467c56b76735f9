//! `lastcall doctor`: whether this node is really protected.

mod report;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use lastcall_core::config::{Config, Settings};
use lastcall_core::protocol::Node;

use self::report::Report;
use super::agent::{host_name, named_node};
use super::cloud_args::CloudArgs;
use super::{ClusterArgs, HostArgs, Output, Verdict, print};
use crate::cloud::azure::arm::Access;
use crate::cloud::metadata::{ImdsError, Metadata};
use crate::cloud::{Cloud, Source};
use crate::doctor::{self, Facts, ImdsFacts, RequestedFacts};
use crate::kubernetes::nodes;
use crate::observe::webhooks;

#[derive(clap::Args)]
pub struct Args {
    /// The agent's config file [default: none, so the defaults]
    #[arg(long, env = "LASTCALL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// This node's name in the cluster [default: NODE_NAME, or the host name]
    #[arg(long, env = "LASTCALL_NODE", value_name = "NAME")]
    node: Option<String>,
    /// Check a plain VM, with no Kubernetes
    #[arg(long, env = "LASTCALL_STANDALONE", value_parser = clap::builder::BoolishValueParser::new())]
    standalone: bool,
    /// Check the controller instead, from its pod: its Azure identity, and a write to each pool that changes nothing
    #[arg(long, conflicts_with = "node")]
    controller: bool,
    /// Also send a test message to each webhook
    #[arg(long)]
    webhooks: bool,
    /// Where the controller keeps its Lease
    #[arg(long, short, env = "POD_NAMESPACE", default_value = "lastcall")]
    namespace: String,
    #[command(flatten)]
    cloud: CloudArgs,
    #[command(flatten)]
    host: HostArgs,
    /// How to print the report
    #[arg(long, short, value_enum, default_value_t, ignore_case = true)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let config = crate::files::load_config(args.config.as_deref())?;
    let report = if args.controller {
        check_controller(&args, &config).await?
    } else {
        check_node(&args, &config).await?
    };
    print(&match args.output {
        Output::Table => report.text(),
        Output::Json => format!("{:#}\n", report.json()),
    });
    Ok(match report.problems() {
        0 => Verdict::Fine,
        _ => Verdict::Finding,
    })
}

async fn check_controller(args: &Args, config: &Config) -> anyhow::Result<Report> {
    let kube = args.cluster.connect().await?;
    let nodes = nodes::all(&kube).await.context("cannot list the Nodes")?;
    let settings = config.base();
    let access = Access::from(args.cloud.url()?.as_str());
    let facts = RequestedFacts {
        azure: doctor::azure::gather(&settings.load_balancer, &access, &nodes).await,
        webhooks: test_webhooks(args, &settings).await,
        unused_groups: config.unused_groups(nodes.iter().map(|node| &node.labels)),
    };
    Ok(Report::of_controller(nodes.len(), &facts))
}

async fn test_webhooks(args: &Args, settings: &Settings) -> Option<Vec<Result<(), String>>> {
    if !args.webhooks {
        return None;
    }
    Some(webhooks::send_test(&settings.webhooks).await)
}

async fn check_node(args: &Args, config: &Config) -> anyhow::Result<Report> {
    super::check_standalone(args.standalone)?;
    let imds_url = args.cloud.url()?;
    let kube = if args.standalone {
        None
    } else {
        let connected = args.cluster.connect().await;
        Some(connected.context("on a plain VM, pass --standalone")?)
    };
    let name = named_node(args.node.clone()).unwrap_or_else(host_name);

    let node = async { nodes::get(kube.as_ref()?, &name).await.ok() }
        .await
        .unwrap_or_default();
    let of_node = || Cloud::of_provider_id(node.provider_id.as_deref()?);
    let cloud = args
        .cloud
        .cloud(&args.host.host_root)
        .or_else(of_node)
        .unwrap_or_default();
    let source = Source::new(cloud, Metadata::new(&imds_url)?);
    let source = source.as_ref();
    let (events_error, instance) = tokio::join!(
        async {
            let source = source?;
            retry_once(async || source.check_events().await).await.err()
        },
        async {
            let source = source?;
            Some(retry_once(async || source.instance().await).await)
        },
    );
    let found = instance
        .as_ref()
        .and_then(|instance| instance.as_ref().ok());
    let resolved = config.resolve(&node.labels, found.map_or(&[], |instance| &instance.tags));
    let settings = &resolved.settings;

    let state = args.standalone.then(|| args.host.state_directory());
    let (host, cluster) = tokio::join!(
        crate::os::survey(&args.host.host_root, state.as_deref(), settings),
        async {
            Some(doctor::cluster::gather(kube.as_ref()?, &name, &args.namespace, settings).await)
        },
    );
    // In a cluster the controller has the Azure identity, and reports on its Lease.
    let azure = match found.filter(|_| args.standalone && cloud == Cloud::Azure) {
        Some(instance) => {
            let access = Access {
                imds_url: imds_url.to_string(),
                environment: instance.environment.clone(),
            };
            let vm = Node {
                provider_id: instance.provider_id.clone(),
                addresses: instance.addresses.clone(),
                ..Node::default()
            };
            doctor::azure::gather(&settings.load_balancer, &access, &[vm]).await
        }
        None => None,
    };
    let facts = Facts {
        on_request: RequestedFacts {
            azure,
            webhooks: test_webhooks(args, settings).await,
            unused_groups: Vec::new(),
        },
        imds: ImdsFacts {
            cloud,
            events_error,
            vm_name: instance.map(|read| read.map(|instance| instance.name)),
            ignored_tags: resolved.problems,
        },
        host,
        cluster,
        config_error: None,
    };
    Ok(Report::of_node(&facts, settings))
}

/// Repeats a request that IMDS throttled or failed. The agent shares the five requests a second
/// that a VM gets, so one refusal proves nothing.
async fn retry_once<T>(request: impl AsyncFn() -> Result<T, ImdsError>) -> Result<T, String> {
    let mut answer = request().await;
    if matches!(answer, Err(ImdsError::Status(410 | 429 | 500.., _))) {
        tokio::time::sleep(Duration::from_millis(1200)).await;
        answer = request().await;
    }
    answer.map_err(|error| error.to_string())
}
