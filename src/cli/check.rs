//! `lastcall check`: the zone, host and quorum risks of a cluster.

mod render;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, bail};
use lastcall_core::text::printable;
use lastcall_core::topology::{self, Node, Status, Waiver, Without, some_of};

use super::{ClusterArgs, Output, Verdict, print, say};
use crate::kubernetes::export_file::ExportFiles;
use crate::kubernetes::survey::{RESOURCES, Survey};

#[derive(clap::Args)]
pub struct Args {
    /// Read `kubectl get nodes,services,endpointslices,pods,jobs -A -o json` (or yaml) from this
    /// file, or from standard input with `-`, and use no cluster; may be repeated
    #[arg(long = "filename", short, alias = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What if these were gone: node=NAME, zone=NAME, host=ID or spot; may be repeated
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    without: Vec<Without>,
    /// Check only this namespace's Services and workloads, and not the nodes
    #[arg(long, short, value_name = "NAMESPACE")]
    namespace: Option<String>,
    /// Accept these findings: RULE, RULE=NAMESPACE/NAME, RULE=NAMESPACE/* or RULE=NODE; may be repeated
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    waive: Vec<Waiver>,
    /// Also exit with 1 for `unknown` and `warn`
    #[arg(long)]
    strict: bool,
    /// How to print the report
    #[arg(long, short, value_enum, default_value_t, ignore_case = true)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let namespace = args.namespace.as_deref().map(str::to_ascii_lowercase);
    let (mut cluster, workloads) = read(&args, namespace.as_deref()).await?.into_parts();
    for without in &args.without {
        check_matches(without, &cluster.nodes)?;
    }
    if let (Some(namespace), Ok(services)) = (&namespace, &mut cluster.services) {
        services.retain(|service| service.namespace == *namespace);
        // A mistyped namespace would otherwise pass.
        if services.is_empty() && !workloads.pods.iter().any(|pod| pod.namespace == *namespace) {
            let namespace = printable(namespace);
            bail!("the namespace {namespace} has no Services and no pods; check its name");
        }
    }
    let mut report = topology::check_all(&cluster, &workloads, &args.without);
    if let Some(namespace) = &namespace {
        report.keep_namespace(namespace);
    }
    for waiver in &args.waive {
        if !report.waive(waiver) {
            say(&format!("--waive {waiver} matches no finding."));
        }
    }
    print(&match args.output {
        Output::Table => render::text(&report, &args.without),
        Output::Json => render::json(&report, &args.without)?,
    });
    Ok(match report.worst() {
        Status::Pass => Verdict::Fine,
        Status::Warn | Status::Unknown if !args.strict => Verdict::Fine,
        _ => Verdict::Finding,
    })
}

async fn read(args: &Args, namespace: Option<&str>) -> anyhow::Result<Survey> {
    if args.files.is_empty() {
        let kube = args.cluster.connect().await?;
        let survey = Survey::list(&kube, namespace)
            .await
            .context("cannot read the cluster")?;
        if survey.objects.nodes.is_empty() {
            bail!("this cluster has no Nodes; is it the right --context?");
        }
        return Ok(survey);
    }
    let saved = ExportFiles {
        files: &args.files,
        resources: RESOURCES,
    };
    let mut survey = Survey::default();
    saved.read(|object| survey.add(&object))?;
    if survey.objects.nodes.is_empty() {
        return Err(saved.lacks("Nodes"));
    }
    Ok(survey)
}

/// Refuses a `--without` that matches no Node. A mistyped name would otherwise look like a loss
/// that does no harm.
fn check_matches(without: &Without, nodes: &[Node]) -> anyhow::Result<()> {
    let (wanted, name): (_, fn(&Node) -> Option<&str>) = match without {
        _ if nodes.iter().any(|node| without.matches(node)) => return Ok(()),
        Without::Spot => return Ok(()),
        Without::Node(name) => (name, |node| Some(&node.name)),
        Without::Zone(zone) => (zone, |node| node.zone.as_deref()),
        Without::Host(id) => (id, |node| node.host.id()),
    };
    let known: BTreeSet<_> = nodes.iter().filter_map(name).collect();
    let mut known = Vec::from_iter(known);
    known.sort_by_cached_key(|name| strsim::levenshtein(name, wanted));
    let advice = if known.is_empty() {
        "none has a usable label for it".into()
    } else {
        format!("there is {}", some_of(&known))
    };
    bail!(
        "{}",
        printable(&format!("--without {without} matches no Node; {advice}"))
    )
}
