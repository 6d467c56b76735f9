//! Builds small clusters from short descriptions, for the tests of the rules.

mod distribution;
mod services;
mod workloads;

use super::*;

/// Makes a node from `NAME ZONE HOST` and any of `cp`, `etcd`, `spot`, `down`, `draining` and a
/// number of cores. `-` is a missing label, and the host `stale` is that of a VM that has moved.
fn node(spec: &str) -> Node {
    let words: Vec<_> = spec.split_whitespace().collect();
    let has = |flag| words[3..].contains(&flag);
    let cores = words[3..].iter().find_map(|word| word.parse().ok());
    Node {
        name: words[0].into(),
        uid: String::new(),
        region: Some("west".into()),
        zone: (words[1] != "-").then(|| words[1].into()),
        host: match words[2] {
            "-" => Host::Unlabelled,
            "stale" => Host::Stale,
            id => Host::Known(id.into()),
        },
        control_plane: has("cp"),
        etcd: has("etcd"),
        spot: has("spot"),
        ready: !has("down"),
        draining: has("draining"),
        cpu_millis: cores.unwrap_or(4) * 1000,
    }
}

fn cluster(nodes: &str) -> Cluster {
    Cluster {
        nodes: nodes.split(',').map(node).collect(),
        services: Ok(Vec::new()),
    }
}

fn without(text: &str) -> Vec<Without> {
    text.split_whitespace()
        .map(|w| w.parse().unwrap())
        .collect()
}
