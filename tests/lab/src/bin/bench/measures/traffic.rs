//! Requests that fail through HAProxy while a VM that serves them is evicted.

use std::time::Instant;

use lab::client::Count;
use lab::{secs, traffic};
use tokio::time::sleep_until;

use crate::figures::{Figures, Panel, Row, Samples, Unit};
use crate::node::{RealNode, Tool};

const TOOLS: [(&str, Option<Tool>); 3] = [
    ("lastcall", Some(Tool::Lastcall)),
    ("probes alone", None),
    ("kubectl drain", Some(Tool::Kubectl)),
];

pub async fn run(node: &mut RealNode, repeats: usize) -> Figures {
    let mut failed = [Unit::Count; 3].map(Samples::new);
    let mut notes = Vec::new();
    for _ in 0..repeats {
        for ((name, tool), failed) in TOOLS.iter().zip(&mut failed) {
            let count = evict(node, *tool).await;
            failed.add(count.failed as f64);
            notes.push(format!("traffic: {name}: {count}"));
        }
    }
    let title = "Failed requests through HAProxy, at 10 a second";
    Figures {
        rows: vec![Row {
            measure: title.into(),
            lastcall: failed[0].to_string(),
            peers: format!(
                "Probes alone: {}. `kubectl drain`: {}",
                failed[1], failed[2]
            ),
            target: "0".into(),
            met: failed[0].max() == 0.0,
        }],
        notes,
        panels: vec![Panel {
            title: title.into(),
            bars: TOOLS.iter().map(|t| t.0.into()).zip(failed).collect(),
        }],
        ..Figures::default()
    }
}

/// To the load balancer a frozen VM is a dead one, and it needs no boot afterwards.
async fn evict(node: &mut RealNode, tool: Option<Tool>) -> Count {
    let traffic = node.traffic().await;
    node.stage.run([traffic::web(&node.stage, secs(1))]).await;
    let since = traffic.wait_steady().await;
    let notice = match tool {
        Some(tool) => Some(node.give_notice(tool, secs(30)).await),
        None => None,
    };
    sleep_until(
        notice
            .as_ref()
            .map_or(Instant::now(), |n| n.deadline)
            .into(),
    )
    .await;
    node.stage.vm.pause();
    let count = traffic.count_to_the_end(since).await;
    node.stage.vm.resume();
    node.reset(notice).await;
    count
}
