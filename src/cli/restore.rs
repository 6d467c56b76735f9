//! `lastcall restore`: takes lastcall's marks off Nodes.

mod fences;
mod released;
mod uninstall;

use std::time::Duration;

use anyhow::Context;
use clap::{ArgGroup, Args};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use lastcall_core::conditions;
use lastcall_core::protocol::{self, DRAINING, Edit, Node, Source};
use lastcall_core::text::printable;

use super::{ClusterArgs, Verdict};
use crate::kubernetes::server_clock::ServerClock;
use crate::kubernetes::{Kube, node_conditions, nodes};

const AT_ONCE: usize = 16;
/// Long enough for an agent that is still draining to write its notice again.
const SECOND_LOOK: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct RestoreArgs {
    /// The Node to restore
    #[arg(group = "which")]
    node: Option<String>,
    /// Restore every Node
    #[arg(long, group = "which")]
    all: bool,
    /// First delete the agents and the controller, and afterwards do what is left of their job
    #[arg(long, conflicts_with = "node")]
    uninstall: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten, next_help_heading = "With --uninstall")]
    removal: uninstall::Options,
}

pub async fn run(args: RestoreArgs) -> anyhow::Result<Verdict> {
    let kube = args.cluster.connect().await?;
    if args.uninstall {
        return uninstall::run(&kube, &args.removal).await;
    }
    let mut nodes = match args.node.as_deref().map(super::node_name) {
        Some(name) => {
            vec![
                nodes::get(&kube, name)
                    .await
                    .with_context(|| format!("cannot read {name:?}"))?,
            ]
        }
        None => list(&kube).await?,
    };
    let mut fine = fences::lift_each(&kube, &mut nodes).await;
    fine &= restore_each(&kube, &nodes, protocol::restore).await;

    let mut draining = nodes.iter().filter(|node| is_draining(node)).peekable();
    if draining.peek().is_some() {
        tokio::time::sleep(SECOND_LOOK).await;
    }
    let mut marked_again = Vec::new();
    for Node { name, .. } in draining {
        if let Ok(node) = nodes::get(&kube, name).await
            && !node.notice.is_absent()
        {
            let cause = match node.notice.get().map(|notice| notice.source) {
                Some(Source::NodeEvent) => "AKS still announces its eviction",
                _ => "its agent is still draining",
            };
            say(&format!(
                "{name}: marked again, since {cause}; run this when that is over"
            ));
            marked_again.push(name.as_str());
            fine = false;
        }
    }
    let only = args.node.as_deref().map(super::node_name);
    fine &= released::end_releases(&kube, only, &nodes, &marked_again).await;
    Ok(verdict(fine))
}

fn is_draining(node: &Node) -> bool {
    let notice = node.notice.get();
    notice.is_some_and(|notice| notice.progress.as_ref().is_none_or(|p| p.outcome.is_none()))
}

async fn list(kube: &Kube) -> anyhow::Result<Vec<Node>> {
    nodes::all(kube).await.context("cannot list the Nodes")
}

/// Says what became of each Node. One that fails does not hold up the rest.
async fn restore_each(kube: &Kube, nodes: &[Node], decide: fn(&Node) -> Option<Edit>) -> bool {
    // The time only decides a warning, so this machine's will do if the cluster's cannot be read.
    let clock = ServerClock::read(kube).await;
    let now = clock.map_or_else(|_| Timestamp::now(), |clock| clock.now());
    let mut results = stream::iter(nodes)
        .map(|node| async move { (node, nodes::update(kube, node, decide).await) })
        .buffered(AT_ONCE);
    let (mut restored, mut failed) = (0, 0);
    while let Some((before, result)) = results.next().await {
        let name = &before.name;
        match result {
            Ok(after) if protocol::restore(&after).is_some_and(|rest| rest.changes_marks()) => {
                say(&format!(
                    "{name}: uncordoned, but admission refuses the removal of lastcall's label or taint"
                ));
                failed += 1;
            }
            Ok(after) => {
                if protocol::restore(before).is_some() {
                    say(&format!("{name}: restored"));
                    restored += 1;
                }
                remove_conditions(kube, &after).await;
                for line in leftovers(before, &after, now) {
                    say(&format!("{name}: {line}"));
                }
            }
            Err(error) if error.is_not_found() => {}
            Err(error) => {
                say(&format!("{name}: not restored: {error}"));
                failed += 1;
            }
        }
    }
    if restored + failed == 0 {
        say("No notice to remove, and no label, taint or cordon of lastcall's.");
    }
    failed == 0
}

/// A controller would do this too, but there may be none. Restoring has never needed the right.
async fn remove_conditions(kube: &Kube, node: &Node) {
    let removals = conditions::removals(node);
    if !removals.is_empty()
        && let Err(error) = node_conditions::write(kube, &node.name, &node.uid, &removals).await
    {
        say(&format!(
            "{}: its conditions are left to the controller: {error}",
            node.name
        ));
    }
}

/// What a restore does not put right: it is not lastcall's to remove, or beyond its reach from here.
fn leftovers(before: &Node, after: &Node, now: Timestamp) -> Vec<String> {
    let name = &after.name;
    let mut lines = Vec::new();
    let real = before.notice.get().filter(|n| !n.source.is_synthetic());
    if let Some(notice) = real.filter(|notice| notice.deadline > now) {
        lines.push(format!(
            "warning: its notice was real ({}, at {:.0}), and pods that come now may go down with it",
            notice.reason, notice.deadline
        ));
    }
    if after.unschedulable && after.own_marks.cordon {
        lines.push(format!(
            "the cordon stays while another tool drains the node; the agent lifts it afterwards, or: kubectl uncordon {name}"
        ));
    } else if after.unschedulable && !before.notice.is_absent() {
        lines.push(format!(
            "the cordon stays, as it may be another's; to lift it: kubectl uncordon {name}"
        ));
    }
    if after.labels.contains_key(DRAINING) {
        lines.push(format!(
            "the draining label stays, as it is not lastcall's; to remove it: kubectl label node {name} {DRAINING}-"
        ));
    }
    let tasks = before.notice.get().map(|notice| &notice.added.tasks);
    if let Some(tasks) = tasks.filter(|tasks| !tasks.is_empty()) {
        let tasks = tasks.join(", ");
        lines.push(format!("check on the node that these were undone: {tasks}"));
    }
    lines
}

fn verdict(fine: bool) -> Verdict {
    if fine {
        Verdict::Fine
    } else {
        Verdict::Finding
    }
}

fn say(line: &str) {
    super::print(&format!("{}\n", printable(line)));
}
