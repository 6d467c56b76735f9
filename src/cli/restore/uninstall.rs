//! `lastcall restore --all --uninstall`.
//!
//! The agents go first, each finishing its drain with the controller still there to ack. Then the
//! controller goes. Only then is nobody left to write a mark or a `Down` again.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use http::Method;
use lastcall_core::config::LoadBalancerMode;
use lastcall_core::controller::election::LEASE_NAME;
use lastcall_core::protocol::{self, APP_LABEL, AckResult, COMPONENT_LABEL, Edit, Node};
use lastcall_core::text::{segment, span};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use super::{list, restore_each, say, verdict};
use crate::balancer::restore_all;
use crate::cli::{OnBadConfig, Verdict};
use crate::cloud::metadata;
use crate::kubernetes::{Kube, installed_config, nodes};

/// A controller exits within seconds, but its pod's grace period is 30 s.
const CONTROLLER_EXIT: Duration = Duration::from_secs(45);
/// How many nodes that are waited for get looked up and named.
const NAMED: usize = 5;
const POLL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Options {
    /// Where lastcall is installed
    #[arg(long, short, default_value = "lastcall", requires = "uninstall")]
    namespace: String,
    /// How long drains get to finish
    #[arg(long, default_value = "16m", value_parser = crate::cli::parse_duration, requires = "uninstall")]
    #[arg(value_name = "DURATION")]
    wait: Duration,
    /// The controller's config, to put Nodes back into their load balancers
    #[arg(long, env = "LASTCALL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// What to do if that file has an error
    #[arg(
        long,
        env = "LASTCALL_ON_BAD_CONFIG",
        value_name = "WHAT",
        value_enum,
        default_value_t,
        ignore_case = true
    )]
    on_bad_config: OnBadConfig,
    /// The base URL of the metadata service, for managed identity
    #[arg(long, env = "LASTCALL_IMDS_URL", value_name = "URL")]
    #[arg(default_value = metadata::DEFAULT_URL, value_parser = metadata::parse_any_url)]
    imds_url: reqwest::Url,
}

pub async fn run(kube: &Kube, options: &Options) -> anyhow::Result<Verdict> {
    let settings = options
        .on_bad_config
        .load(options.config.as_deref())?
        .base();
    let namespace = segment(&options.namespace);
    check_installation(kube, options).await?;
    let before = list(kube).await?;
    let is_down = |node: &&Node| {
        node.ack
            .get()
            .is_some_and(|ack| ack.result == AckResult::Down)
    };
    if let (Some(node), None) = (before.iter().find(is_down), &options.config) {
        anyhow::bail!(
            "{} is Down in its load balancers, and would stay so; pass the controller's --config, with its Azure identity, or use helm uninstall",
            node.name
        );
    }

    // Its pods have the labels of the other agents, and are waited for with those.
    let windows = format!("/apis/apps/v1/namespaces/{namespace}/daemonsets/lastcall-agent-windows");
    if delete(kube, &windows).await? {
        say("Deleted lastcall-agent-windows.");
    }
    for (kind, component, wait) in [
        ("daemonsets", "agent", options.wait),
        ("deployments", "controller", CONTROLLER_EXIT),
    ] {
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{kind}/lastcall-{component}");
        if delete(kube, &path).await? {
            say(&format!("Deleted lastcall-{component}."));
        } else {
            say(&format!(
                "There is no lastcall-{component} in the namespace {namespace}."
            ));
        }
        let left = wait_for_exit(kube, &namespace, component, wait).await?;
        if !left.is_empty() {
            let nodes = left.join(", ");
            let wait = span(wait);
            say(&format!(
                "After {wait} the {component} still runs on {nodes}. Uninstall again when it has finished."
            ));
            return Ok(Verdict::Finding);
        }
    }

    let mut nodes = list(kube).await?;
    let mut fine = super::fences::lift_each(kube, &mut nodes).await;
    fine &= restore_each(kube, &nodes, without_notice_and_ack).await;
    fine &= super::released::end_releases(kube, None, &nodes, &[]).await;
    if settings.load_balancer.mode == LoadBalancerMode::AdminState {
        let imds = options.imds_url.as_str();
        match restore_all(&settings.load_balancer, imds, &nodes).await {
            Ok(count) => say(&format!(
                "Backend entries put back into their pools: {count}."
            )),
            Err(error) => {
                say(&format!(
                    "Nodes may still be Down: {error:#}. Mend that, and uninstall again."
                ));
                fine = false;
            }
        }
    }
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    delete(kube, &format!("{leases}/{LEASE_NAME}")).await?;
    Ok(verdict(fine))
}

/// Refuses to go on where that would leave lastcall running, or Nodes `Down`.
async fn check_installation(kube: &Kube, options: &Options) -> anyhow::Result<()> {
    let found = match installed_config::find(kube).await {
        // The chart's hook may not look, and is told both its namespace and its config.
        Err(error) if error.is(403) => None,
        found => found.context("cannot look for the installation")?,
    };
    let Some(found) = found else { return Ok(()) };
    if found.namespace != options.namespace {
        anyhow::bail!(
            "lastcall is installed in the namespace {0}; pass -n {0}",
            found.namespace
        );
    }
    let mode = crate::cli::parse_installed(&found).map(|config| config.base().load_balancer.mode);
    if options.config.is_none() && mode.is_ok_and(|mode| mode == LoadBalancerMode::AdminState) {
        anyhow::bail!(
            "{} has mode adminState, so Nodes could stay Down; pass the controller's --config, with its Azure identity, or use helm uninstall",
            found.name
        );
    }
    Ok(())
}

fn without_notice_and_ack(node: &Node) -> Option<Edit> {
    let edit = protocol::restore(node);
    let has_no_answers = node.ack.is_absent() && node.holds.is_absent() && node.turn.is_absent();
    if has_no_answers && node.events.is_absent() && node.vm.is_absent() {
        return edit;
    }
    Some(Edit {
        ack: Some(None),
        holds: Some(None),
        events: Some(None),
        turn: Some(None),
        vm: Some(None),
        ..edit.unwrap_or_else(|| Edit::of(node))
    })
}

/// Deletes an object, and returns whether there was anything to delete.
async fn delete(kube: &Kube, path: &str) -> anyhow::Result<bool> {
    let reply = kube.send::<IgnoredAny>(Method::DELETE, path, "application/json", None);
    match reply.await {
        Ok(_) => Ok(true),
        Err(error) if error.is_not_found() => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot delete {path}")),
    }
}

/// Gives some of the nodes where the component still runs when the time is up.
async fn wait_for_exit(
    kube: &Kube,
    namespace: &str,
    component: &str,
    wait: Duration,
) -> anyhow::Result<Vec<String>> {
    let deadline = Instant::now() + wait;
    let mut told = Instant::now();
    loop {
        match running_on(kube, namespace, component).await {
            Ok(nodes) if nodes.is_empty() => return Ok(nodes),
            result if Instant::now() >= deadline => return result,
            Ok(nodes) if told.elapsed() >= POLL * 10 => {
                say(&format!(
                    "Waiting for the {component} on {}.",
                    nodes.join(", ")
                ));
                told = Instant::now();
            }
            Err(error) if error.downcast_ref().is_some_and(is_refusal) => return Err(error),
            _ => {}
        }
        sleep(POLL).await;
    }
}

fn is_refusal(error: &crate::kubernetes::ApiError) -> bool {
    error.is(401) || error.is(403)
}

async fn running_on(kube: &Kube, namespace: &str, component: &str) -> anyhow::Result<Vec<String>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Pod>,
    }
    #[derive(Deserialize)]
    struct Pod {
        spec: Spec,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        node_name: Option<String>,
    }

    let labels = segment(&format!(
        "{APP_LABEL}=lastcall,{COMPONENT_LABEL}={component}"
    ));
    let fields = segment("status.phase!=Succeeded,status.phase!=Failed");
    let path = format!(
        "/api/v1/namespaces/{namespace}/pods?labelSelector={labels}&fieldSelector={fields}"
    );
    let pods: List = kube.get(&path).await.context("cannot list the pods")?;
    let mut running = Vec::new();
    for name in pods.items.into_iter().filter_map(|pod| pod.spec.node_name) {
        // The pod of a VM that has gone would be waited for in vain.
        match nodes::get(kube, &name).await {
            Ok(node) if !node.ready => {}
            Err(error) if error.is_not_found() => {}
            _ => running.push(name),
        }
        if running.len() == NAMED {
            break;
        }
    }
    Ok(running)
}
