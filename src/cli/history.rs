//! `lastcall history`: past notices, and who was hurt.

mod render;
mod timeline;

use anyhow::{Context, bail};
use jiff::Timestamp;
use lastcall_core::history::{self, Entry, Summary};
use lastcall_core::text::printable;
use lastcall_core::topology::count;
use serde_json::json;

use super::{ClusterArgs, Output, Verdict, print, say};
use crate::kubernetes::Kube;
use crate::kubernetes::history::{Shard, find};

const USUAL_NAMESPACE: &str = "lastcall";

#[derive(clap::Args)]
pub struct Args {
    /// Only this Node's notices. It need not exist any more
    node: Option<String>,
    /// Only notices since this long ago, such as 12h or 7d, or since an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// Only this namespace's pods, Services and workloads
    #[arg(long, short, value_name = "NAMESPACE")]
    namespace: Option<String>,
    /// Show the timeline of the notice whose id begins with this
    #[arg(long, value_name = "ID")]
    id: Option<String>,
    /// Where lastcall is installed [default: lastcall, or wherever its history is found]
    #[arg(long, env = "LASTCALL_NAMESPACE", value_name = "NAMESPACE")]
    lastcall_namespace: Option<String>,
    /// How to print the history
    #[arg(long, short, value_enum, default_value_t, ignore_case = true)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let kube = args.cluster.connect().await?;
    let shards = read(&kube, args.lastcall_namespace.as_deref()).await?;
    let values = shards.iter().flat_map(|shard| shard.data.values());
    let (mut entries, unreadable) = history::read_all(values.map(String::as_str));
    if unreadable > 0 {
        let records = count(unreadable, "record");
        say(&format!(
            "Left out {records} that this release cannot read; a later one may."
        ));
    }
    entries.retain_mut(|entry| args.keeps(entry));
    if let (Some(id), []) = (&args.id, &entries[..]) {
        bail!(
            "no notice has the id {}; `lastcall history` lists them",
            printable(id)
        );
    }
    let summary = Summary::of(&entries);
    print(&match args.output {
        Output::Json => {
            let records: Vec<_> = entries.iter().map(|entry| &entry.whole).collect();
            format!("{:#}\n", json!({"summary": summary, "records": records}))
        }
        Output::Table if args.id.is_some() => {
            let timelines: Vec<_> = entries.iter().map(timeline::text).collect();
            timelines.join("\n")
        }
        Output::Table => render::text(&entries, &summary),
    });
    Ok(Verdict::Fine)
}

impl Args {
    fn keeps(&self, entry: &mut Entry) -> bool {
        let node = self.node.as_deref().map(super::node_name);
        let namespace = self.namespace.as_deref().map(str::to_ascii_lowercase);
        node.is_none_or(|node| entry.node.eq_ignore_ascii_case(node))
            && self.since.is_none_or(|since| entry.time() >= since)
            && self.id.as_ref().is_none_or(|id| entry.id.starts_with(id))
            && namespace.is_none_or(|namespace| entry.keep_namespace(&namespace))
    }
}

/// Anyone can make such ConfigMaps in a namespace of their own, so two namespaces are never mixed.
async fn read(kube: &Kube, namespace: Option<&str>) -> anyhow::Result<Vec<Shard>> {
    let shards = match find(kube, namespace.or(Some(USUAL_NAMESPACE))).await {
        Ok(none) if none.is_empty() && namespace.is_none() => find(kube, None).await,
        found => found,
    };
    let shards = shards.context("cannot read the history; is --lastcall-namespace right?")?;
    let mut namespaces: Vec<_> = shards.iter().map(|it| &*it.metadata.namespace).collect();
    namespaces.dedup();
    match namespaces[..] {
        [] => bail!("this cluster has no history; a controller keeps it, from its first notice on"),
        [_] => Ok(shards),
        _ => bail!(
            "there is a history in each of {}; choose one with --lastcall-namespace",
            namespaces.join(", ")
        ),
    }
}

fn parse_since(text: &str) -> Result<Timestamp, String> {
    let ago = lastcall_core::duration::parse(text).filter(|ago| !ago.is_negative());
    let since = ago.and_then(|ago| Timestamp::now().checked_sub(ago).ok());
    (since.or_else(|| text.trim().parse().ok())).ok_or_else(|| {
        "give a duration such as 12h or 7d, or a time such as 2026-03-02T04:00:00Z".into()
    })
}
