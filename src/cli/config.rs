//! `lastcall config`: validates a file, and shows the settings in force with their origins.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use lastcall_core::config::{self, Config, Resolved};
use lastcall_core::selector::Labels;
use lastcall_core::text::{printable, table};
use serde_json::{Value, json};

use super::{ClusterArgs, Output, Verdict, print, say};
use crate::kubernetes::nodes;

#[derive(clap::Args)]
pub struct Args {
    /// The config file [default: with --node the one installed in the cluster, or else none]
    #[arg(long, env = "LASTCALL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the `config` of this Helm values file instead
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,
    /// Warn of node groups that apply to no Node of the cluster, as --node does too
    #[arg(long)]
    all_nodes: bool,
    /// Choose the node group by this Node's labels, read from the cluster
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Choose the node group as for a Node with this label; may be repeated
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = pair, value_delimiter = ',')]
    label: Vec<(String, String)>,
    /// Apply this VM tag, such as lastcall.margin=5s; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = tag)]
    tag: Vec<(String, String)>,
    /// Print the config file's JSON Schema instead
    #[arg(long, conflicts_with_all = ["node", "label", "tag"])]
    schema: bool,
    /// How to print the settings
    #[arg(long, short, value_enum, default_value_t, ignore_case = true)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

/// Reads the value of `--tag`.
pub(super) fn tag(text: &str) -> Result<(String, String), String> {
    let (name, value) = pair(text)?;
    let prefix = config::TAG_PREFIX;
    let name = crate::cloud::gce::tag_name(&name)
        .filter(|_| !name.contains('.'))
        .unwrap_or(name);
    if !name.to_ascii_lowercase().starts_with(prefix) {
        return Err(format!("only tags that start with `{prefix}` are read"));
    }
    Ok((name, value))
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    if args.schema {
        print(&format!("{:#}\n", config::schema()));
        return Ok(Verdict::Fine);
    }
    let mut config = match &args.values {
        Some(path) => crate::files::load_values(path)?,
        None => crate::files::load_config(args.config.as_deref())?,
    };
    let mut labels = Labels::new();
    let mut unused_groups = Vec::new();
    if args.node.is_some() || args.all_nodes {
        let kube = args.cluster.connect().await?;
        let kube = kube.with_timeout(Duration::from_secs(30));
        if args.config.is_none() && args.values.is_none() {
            config = super::installed_config(&kube).await?.unwrap_or(config);
        }
        if let Some(name) = &args.node {
            let node = nodes::get(&kube, super::node_name(name)).await;
            labels = node
                .with_context(|| format!("cannot read the Node {name:?}"))?
                .labels;
        }
        unused_groups = match nodes::unused_groups(&kube, &config).await {
            Err(error) if args.all_nodes => return Err(error).context("cannot list the Nodes"),
            unused => unused.unwrap_or_default(),
        };
    }
    labels.extend(args.label);
    let mut resolved = config.resolve(&labels, &args.tag);
    let unused = |name| {
        format!(
            "nodeGroups.{name}: applies to no Node; unless its pool is empty for now, check its `matchLabels`"
        )
    };
    resolved.warnings.extend(unused_groups.iter().map(unused));
    print(&match args.output {
        Output::Table => render(&config, &resolved),
        Output::Json => {
            let report = json!({
                "nodeGroup": resolved.group,
                "nodeGroups": config.group_names(),
                "settings": resolved.values,
                "problems": resolved.problems,
                "warnings": resolved.warnings,
            });
            format!("{report:#}\n")
        }
    });
    // Warnings do not change the exit status, so that a file that passed before still passes.
    for warning in &resolved.warnings {
        say(&format!("warning: {warning}"));
    }
    if resolved.problems.is_empty() {
        Ok(Verdict::Fine)
    } else {
        Ok(Verdict::Finding)
    }
}

fn render(config: &Config, resolved: &Resolved) -> String {
    let mut out = match (&resolved.group, config.group_names().join(", ")) {
        (Some(group), _) => format!("Node group: {group}\n\n"),
        (None, all) if all.is_empty() => String::new(),
        (None, all) => format!("Node group: none of {all} (choose with --node or --label)\n\n"),
    };
    // The value comes last, because a command or a list of taints can be long.
    let mut rows = vec![["KEY", "FROM", "VALUE"].map(String::from).to_vec()];
    rows.extend(resolved.values.iter().map(|setting| {
        let value = match &setting.value {
            Value::String(text) if !text.is_empty() => text.clone(),
            other => other.to_string(),
        };
        vec![setting.key.clone(), setting.from.to_string(), value]
    }));
    out.push_str(&table(&rows));
    for problem in &resolved.problems {
        out.push_str(&format!("\nIgnored tag {}\n", printable(problem)));
    }
    out
}
