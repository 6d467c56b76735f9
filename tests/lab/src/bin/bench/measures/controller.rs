//! The controller in a large cluster: idle, and while a tenth of the Nodes are marked at once.

mod wave;

use std::ops::Range;
use std::path::Path;

use futures_util::{StreamExt, stream};
use lab::wait::progress;
use lab::{Controllers, secs};
use serde_json::Value;

use self::wave::{Kind, POOLS, WRITE_LATENCY, Waves, path};
use crate::figures::{Figures, Row, Samples};
use crate::large::{self, Large, SIZES};
use crate::rig::{NAMESPACE, Rig};

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let [small, small_pools] = waves(binary, SIZES[0], repeats).await;
    let [large, large_pools] = waves(binary, SIZES[1], repeats).await;

    let bound = WRITE_LATENCY * 3 * POOLS.len() as u32 + secs(2);
    let growth = |of: fn(&Waves) -> &Samples| of(&large).median() / of(&small).median();
    let (memory, cpu) = (growth(|waves| &waves.peak), growth(|waves| &waves.cpu));
    let idle = "Controller's peak memory until idle: 5,000 Nodes, 10,000 Services, 150,000 pods";
    let acked = "First of 500 marks to the last ack, with `adminState`";
    Figures {
        rows: vec![
            Row::at_most(idle, &large.idle, 48.0),
            Row::at_most("The same, with 500 nodes draining", &large.peak, 96.0),
            Row {
                target: format!("3 write latencies a pool, plus 2 s: {} s", bound.as_secs()),
                ..Row::at_most(acked, &large_pools.acked, bound.as_secs_f64())
            },
            Row {
                measure: "Controller's growth from 500 Nodes to 5,000".into(),
                lastcall: format!("Memory {memory:.1} times, CPU time {cpu:.1} times"),
                peers: String::new(),
                target: "Linear: 10 times".into(),
                met: memory.max(cpu) <= 10.0,
            },
        ],
        notes: [small, small_pools, large, large_pools]
            .map(|it| it.to_string())
            .into(),
        ..Figures::default()
    }
}

async fn waves(binary: &Path, size: Large, repeats: usize) -> [Waves; 2] {
    let rig = Rig::start(binary, Controllers::None).await;
    progress("Filling the cluster", fill(&rig, size)).await;
    let mut all = [Kind::Workloads, Kind::Pools].map(|kind| Waves::new(size, kind));
    for _ in 0..repeats {
        for waves in &mut all {
            waves.add(&rig).await;
            eprintln!("    {waves}");
            reset(&rig, size, waves.marked()).await;
        }
    }
    all
}

async fn create(rig: &Rig, objects: impl Iterator<Item = Value>) {
    let create = async |object| drop(rig.cluster.create(object).await);
    stream::iter(objects).for_each_concurrent(32, create).await;
}

async fn fill(rig: &Rig, size: Large) {
    for namespace in size.namespaces() {
        rig.cluster.namespace(&namespace).await;
    }
    create(rig, (0..size.nodes).map(large::node)).await;
    create(rig, size.apps().map(large::App::service)).await;
    let slices = size.apps().map(large::App::slice);
    rig.cluster.etcd.store(slices.chain(size.workloads())).await;
}

/// Leaves no trace of a wave for the next controller to find.
async fn reset(rig: &Rig, size: Large, marked: Range<u32>) {
    let delete = async |node| rig.cluster.delete(&path(node)).await;
    stream::iter(marked.clone())
        .for_each_concurrent(32, delete)
        .await;
    create(rig, marked.clone().map(large::node)).await;
    let pods = size.pods().filter(|pod| marked.contains(&pod.node()));
    rig.cluster.etcd.store(pods.map(large::Replica::pod)).await;
    let history = format!("/api/v1/namespaces/{NAMESPACE}/configmaps");
    rig.cluster.delete(&history).await;
}
