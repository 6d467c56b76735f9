//! `lastcall doctor`: whether this node is really protected.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use lastcall_core::text::{printable, span, table};
use serde_json::json;

use super::agent::{host_name, named_node};
use super::{ClusterArgs, HostArgs, Output, Verdict, print};
use crate::cloud::azure::imds::{self, Imds, ImdsError};
use crate::doctor::{self, ClusterFacts, DoctorFinding, Facts, ImdsFacts, Severity};
use crate::kubernetes::nodes;
use crate::os::linux::bus;

const IMDS_TIMEOUT: Duration = Duration::from_secs(5);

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
    /// Where the controller keeps its Lease
    #[arg(long, short, env = "POD_NAMESPACE", default_value = "lastcall")]
    namespace: String,
    /// The base URL of the Instance Metadata Service
    #[arg(long, env = "LASTCALL_IMDS_URL", value_name = "URL")]
    #[arg(default_value = imds::DEFAULT_URL, value_parser = imds::parse_url)]
    imds_url: reqwest::Url,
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
    let imds = Imds::new(&args.imds_url)?;
    let kube = if args.standalone {
        None
    } else {
        let connected = args.cluster.connect().await;
        Some(connected.context("on a plain VM, pass --standalone")?)
    };
    let name = named_node(args.node.clone()).unwrap_or_else(host_name);

    let labels = async { Some(nodes::get(kube.as_ref()?, &name).await.ok()?.labels) };
    let (events, instance, labels, bus) = tokio::join!(
        retry_once(async || imds.events(IMDS_TIMEOUT).await),
        retry_once(async || imds.instance().await),
        labels,
        bus::connect(),
    );
    let tags = instance.as_ref().map_or(&[][..], |instance| &instance.tags);
    let resolved = config.resolve(&labels.unwrap_or_default(), tags);
    let settings = &resolved.settings;

    let state = args.standalone.then(|| args.host.state_directory());
    let bus = bus.as_ref().map_err(String::clone);
    let (host, cluster) = tokio::join!(
        doctor::host::gather(bus, &args.host.host_root, state.as_deref(), settings),
        async {
            Some(doctor::cluster::gather(kube.as_ref()?, &name, &args.namespace, settings).await)
        },
    );
    let facts = Facts {
        imds: ImdsFacts {
            events_error: events.err(),
            vm_name: Some(instance.map(|instance| instance.name)),
            ignored_tags: resolved.problems,
        },
        host,
        cluster,
    };

    let findings = doctor::judge(&facts, settings);
    print(&match args.output {
        Output::Table => text(&facts, &findings),
        Output::Json => format!("{:#}\n", as_json(&facts, &findings)),
    });
    Ok(match problems(&findings) {
        0 => Verdict::Fine,
        _ => Verdict::Finding,
    })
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

fn problems(findings: &[DoctorFinding]) -> usize {
    let severities = findings.iter().map(|finding| finding.kind.severity());
    severities.filter(|s| *s == Severity::Problem).count()
}

/// The names and values at the top of the report, which show what was seen.
fn summary(facts: &Facts) -> Vec<(&'static str, String)> {
    let unknown = || "unknown".to_owned();
    let Facts { imds, host, .. } = facts;
    let logind = host.logind.as_ref().ok();
    let limit = logind.map(|logind| {
        let source = match &host.limit_file {
            Some(winner) if winner.limit == logind.limit => {
                format!("set by {}", winner.file.display())
            }
            Some(winner) => format!(
                "though {} says {}",
                winner.file.display(),
                span(winner.limit)
            ),
            None => "from logind.conf or systemd's default".into(),
        };
        format!("{}, {source}", span(logind.limit))
    });
    let holders = logind.map(|logind| {
        if logind.lock_holders.is_empty() {
            "none".into()
        } else {
            logind.lock_holders.join(", ")
        }
    });
    let vm = imds.vm_name.clone().and_then(Result::ok);
    let events = if imds.events_error.is_some() {
        "unreadable"
    } else {
        "readable"
    };
    let mut rows = vec![
        ("vm", vm.unwrap_or_else(unknown)),
        ("events", events.into()),
        (
            "systemd",
            host.systemd_version.clone().unwrap_or_else(unknown),
        ),
        ("locks", holders.unwrap_or_else(unknown)),
        ("limit", limit.unwrap_or_else(unknown)),
    ];
    if let Some(ClusterFacts::Reached(api)) = &facts.cluster {
        let node = api.node.as_ref().map(|node| node.name.clone());
        rows.push(("node", node.unwrap_or_else(unknown)));
        let controller = match &api.controller {
            Some(Ok(leader)) => leader,
            Some(Err(_)) => "none",
            None => "not checked, since its Lease cannot be read from here",
        };
        rows.push(("controller", controller.into()));
    }
    rows
}

fn text(facts: &Facts, findings: &[DoctorFinding]) -> String {
    let rows = summary(facts).into_iter();
    let mut out = table(&Vec::from_iter(
        rows.map(|(key, value)| vec![key.into(), value]),
    ));
    for DoctorFinding { kind, detail, fix } in findings {
        out += &format!(
            "\n{}: {}\n  {}\n  fix: {}\n",
            kind.severity(),
            kind.name(),
            printable(detail),
            printable(fix)
        );
    }
    out + &match problems(findings) {
        0 => "\nNo problem found.\n".into(),
        1 => "\n1 problem.\n".into(),
        many => format!("\n{many} problems.\n"),
    }
}

fn as_json(facts: &Facts, findings: &[DoctorFinding]) -> serde_json::Value {
    let findings = findings.iter().map(|DoctorFinding { kind, detail, fix }| {
        json!({"finding": kind.name(), "severity": kind.severity(), "detail": detail, "fix": fix})
    });
    let seen = std::collections::BTreeMap::from_iter(summary(facts));
    json!({"seen": seen, "findings": findings.collect::<Vec<_>>()})
}
