//! `lastcall status`: which nodes are protected, draining or due, and what each drain waits for.

mod fleet;
mod render;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use lastcall_core::fleet_status::{NodeStatus, State};
use lastcall_core::protocol::Node;
use serde_json::json;
use tokio::sync::mpsc;

use self::fleet::{AgentPod, Fleet};
use super::{ClusterArgs, Output, Verdict, output, print, say};
use crate::kubernetes::Kube;
use crate::kubernetes::nodes::WireNode;
use crate::kubernetes::pods::WirePod;
use crate::kubernetes::watch::{self, Change, Scope};

/// A watch gathers changes for this long, so that a wave is not printed one write at a time.
const GATHER: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Show this Node, with every pod that it waits for [default: every Node that needs attention]
    node: Option<String>,
    /// Go on, and print each node again when it changes
    #[arg(long, short)]
    watch: bool,
    /// How to print the status
    #[arg(long, short, value_enum, default_value_t, ignore_case = true)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let kube = args.cluster.connect().await?;
    let node = (args.node.as_deref()).map(|name| super::node_name(name).to_ascii_lowercase());
    let fleet = Fleet::read(&kube, node.as_deref()).await;
    let mut fleet = fleet.context("cannot read the cluster")?;
    if let Some(refusal) = &fleet.refusal {
        say(&format!("Cannot tell which nodes have an agent: {refusal}"));
    }
    let statuses = fleet.statuses(&kube).await;
    let now = Timestamp::now();
    print(&match args.output {
        Output::Json if args.watch => render::json_lines(&statuses),
        Output::Json => format!("{:#}\n", json!({"nodes": statuses})),
        Output::Table if node.is_some() => render::in_detail(&statuses, now),
        Output::Table => render::overview(&statuses, now),
    });
    if args.watch {
        follow(&kube, node.as_deref(), fleet, statuses, args.output).await?;
    }
    Ok(Verdict::Fine)
}

enum Update {
    Node(Box<Change<Node>>),
    Agent(Change<AgentPod>),
}

/// Prints changes until standard output is closed, or the watch is forbidden.
async fn follow(
    kube: &Kube,
    node: Option<&str>,
    mut fleet: Fleet,
    shown: Vec<NodeStatus>,
    format: Output,
) -> anyhow::Result<()> {
    let (sender, mut updates) = mpsc::unbounded_channel();
    let nodes = Scope {
        fields: node.map(|name| format!("metadata.name={name}")),
        ..Scope::default()
    };
    if fleet.refusal.is_none() {
        let (sender, agents) = (sender.clone(), fleet::agents_scope());
        let emit = move |change| drop(sender.send(Update::Agent(change)));
        tokio::spawn(watch::run_as::<WirePod, AgentPod>(
            kube.clone(),
            agents,
            emit,
        ));
    }
    let emit = move |change| drop(sender.send(Update::Node(Box::new(change))));
    tokio::spawn(watch::run::<WireNode>(kube.clone(), nodes, emit));

    let by_name = |all: Vec<NodeStatus>| -> BTreeMap<_, _> {
        all.into_iter().map(|it| (it.node.clone(), it)).collect()
    };
    let mut shown = by_name(shown);
    let mut batch = Vec::new();
    while output::is_open() && updates.recv_many(&mut batch, usize::MAX).await > 0 {
        for update in batch.drain(..) {
            let applied = match update {
                Update::Node(change) => fleet.node_changed(*change),
                Update::Agent(change) => fleet.agent_changed(change),
            };
            match applied {
                Err(error) if error.is(403) => return Err(error).context("cannot watch"),
                Err(error) => say(&format!("The status may be stale: {error}")),
                Ok(()) => {}
            }
        }
        let statuses = fleet.statuses(kube).await;
        let is_new = |status: &&NodeStatus| match (shown.get(&status.node), format) {
            (Some(old), Output::Table) => !render::look_alike(old, status),
            (old, _) => old != Some(status),
        };
        let mut changed: Vec<_> = statuses.iter().filter(is_new).cloned().collect();
        let before = std::mem::replace(&mut shown, by_name(statuses));
        let deleted = before
            .into_values()
            .filter(|it| !shown.contains_key(&it.node));
        changed.extend(deleted.map(|last| NodeStatus {
            state: State::Deleted,
            waits_for: Vec::new(),
            detail: String::new(),
            ..last
        }));
        print(&match format {
            Output::Json => render::json_lines(&changed),
            Output::Table => render::changes(&changed, Timestamp::now()),
        });
        tokio::time::sleep(GATHER).await;
    }
    Ok(())
}
