//! The controller while a tenth of a large cluster is marked at once.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use lab::arm::{self, Member};
use lab::objects::Node;
use lab::wait::progress;
use lab::{Arm, Controllers, Lastcall, marks, millis, secs, until};
use serde_json::json;
use tokio::time::sleep;

use crate::figures::{Figures, Row, Samples, Unit};
use crate::rig::{NAMESPACE, Rig, SOON};
use crate::usage;

const SIZES: [u32; 2] = [500, 5000];
/// On one load balancer, so they are written one after the other.
const POOLS: [&str; 2] = ["public/by-address", "public/by-nic"];
const WRITE_LATENCY: Duration = secs(1);

struct Waves {
    marking: Samples,
    acked: Samples,
    peak: Samples,
    cpu: Samples,
    writes: Samples,
}

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let rig = Rig::start(binary, Controllers::None).await;
    create(&rig, 0..SIZES[0]).await;
    let small = waves(&rig, SIZES[0], repeats).await;
    progress("Creating the Nodes", create(&rig, SIZES[0]..SIZES[1])).await;
    let large = waves(&rig, SIZES[1], repeats).await;

    let bound = WRITE_LATENCY * 3 * POOLS.len() as u32 + secs(2);
    let growth = |of: fn(&Waves) -> &Samples| of(&large).median() / of(&small).median();
    let (memory, cpu) = (growth(|waves| &waves.peak), growth(|waves| &waves.cpu));
    let row = |measure: &str, lastcall: String, target: String, met| Row {
        measure: measure.into(),
        peers: String::new(),
        lastcall,
        target,
        met,
    };
    let note = |(nodes, w): (u32, &Waves)| {
        format!(
            "controller: {repeats} runs with {nodes} Nodes. Marking took {}, the last ack {}. \
             Writes to a pool {}, peak {}, CPU time {}",
            w.marking, w.acked, w.writes, w.peak, w.cpu
        )
    };
    Figures {
        rows: vec![
            row(
                "Controller's peak memory, 5,000 Nodes",
                large.peak.to_string(),
                "64 MiB".into(),
                large.peak.max() <= 64.0,
            ),
            row(
                "First mark to last ack, 500 of them marked",
                large.acked.to_string(),
                format!("3 write latencies a pool, plus 2 s: {} s", bound.as_secs()),
                large.acked.max() <= bound.as_secs_f64(),
            ),
            row(
                "Growth from 500 Nodes to 5,000",
                format!("Memory {memory:.1} times, CPU time {cpu:.1} times"),
                "Linear: 10 times".into(),
                memory.max(cpu) <= 10.0,
            ),
        ],
        notes: SIZES.into_iter().zip([&small, &large]).map(note).collect(),
        ..Figures::default()
    }
}

fn name(n: u32) -> String {
    format!("n{n}")
}

fn path(n: u32) -> String {
    format!("/api/v1/nodes/{}", name(n))
}

fn address(n: u32) -> String {
    std::net::Ipv4Addr::from(0x0a00_0001 + n).to_string()
}

async fn create(rig: &Rig, numbers: Range<u32>) {
    let image = |n| json!({"names": [format!("registry.example.com/app-{n}@sha256:{n:064}")], "sizeBytes": 1 << 26});
    let status = json!({"status": {"images": (0..15).map(image).collect::<Vec<_>>()}});
    let create = async |n| {
        let node = Node::new(&name(n))
            .vm(&format!("set_{n}"))
            .address(&address(n));
        let keys = (0..30).map(|k| format!("kubernetes.azure.com/label-number-{k}"));
        let node = keys.fold(node, |node, key| node.label(&key, "a-typical-value"));
        rig.cluster.create(node.set(status.clone())).await;
    };
    stream::iter(numbers).for_each_concurrent(32, create).await;
}

async fn waves(rig: &Rig, nodes: u32, repeats: usize) -> Waves {
    let mut waves = Waves {
        marking: Samples::new(Unit::Seconds),
        acked: Samples::new(Unit::Seconds),
        peak: Samples::new(Unit::Mebibytes),
        cpu: Samples::new(Unit::Seconds),
        writes: Samples::new(Unit::Count),
    };
    for _ in 0..repeats {
        wave(rig, nodes, &mut waves).await;
        let delete = async |n| rig.cluster.delete(&path(n)).await;
        stream::iter(0..nodes / 10)
            .for_each_concurrent(32, delete)
            .await;
        create(rig, 0..nodes / 10).await;
    }
    waves
}

/// With a new controller and new pools.
async fn wave(rig: &Rig, nodes: u32, waves: &mut Waves) {
    let (arm, marked) = (Arm::start().await, nodes / 10);
    let by_address = |n| Member::ip(&name(n), &address(n));
    let by_nic = |n| Member::nic(&name(n), &format!("set_{n}"));
    arm.set_pool(POOLS[0], (0..nodes).map(by_address));
    arm.set_pool(POOLS[1], (0..nodes).map(by_nic));
    arm.set_write_latency(WRITE_LATENCY);
    let token = rig
        .cluster
        .token(NAMESPACE, "lastcall-controller", None)
        .await;
    let controller = Lastcall::new(&rig.binary, &["controller", "--namespace", NAMESPACE])
        .kubeconfig(rig.cluster.kubeconfig_for_token(&token))
        .config(&json!({"loadBalancer": arm.settings()}).to_string())
        .arm(&arm)
        .env("AZURE_CLIENT_SECRET", arm::SECRET)
        .env("POD_NAME", "bench")
        .start()
        .await;
    until("the controller to lead and settle", SOON, async || {
        let before = usage::cpu(&controller);
        sleep(millis(500)).await;
        let (_, metrics) = controller.get("/metrics").await.unwrap_or_default();
        metrics.contains("lastcall_controller_leader 1")
            && usage::cpu(&controller) - before <= millis(20)
    })
    .await;

    let acks = Arc::<Mutex<HashMap<String, Instant>>>::default();
    let seen = acks.clone();
    let draining = format!("/api/v1/nodes?labelSelector={}", marks::DRAINING);
    let _watch = rig.cluster.watch(&draining, move |_, node| {
        if marks::is_acked(&node) && marks::ack(&node)["result"] == "down" {
            let name = node["metadata"]["name"].to_string();
            seen.lock()
                .unwrap()
                .entry(name)
                .or_insert_with(Instant::now);
        }
    });
    let (now, labels) = (Timestamp::now(), json!({marks::DRAINING: "spot-eviction"}));
    let notice = json!({
        "v": 1, "id": "wave", "source": "imds", "reason": "spot-eviction",
        "started": now, "deadline": now + SignedDuration::from_secs(30), "added": {"labels": labels},
    });
    let patch = json!({"metadata": {"annotations": {"lastcall/notice": notice.to_string()}, "labels": labels}});
    let mark = async |n| drop(rig.cluster.patch(&path(n), patch.clone()).await);
    let began = Instant::now();
    stream::iter(0..marked).for_each_concurrent(64, mark).await;
    waves.marking.add_time(began.elapsed());
    let all_acked = async || acks.lock().unwrap().len() == marked as usize;
    until("every ack", secs(120), all_acked).await;

    assert!(
        POOLS
            .iter()
            .all(|pool| arm.down(pool).len() == marked as usize)
    );
    waves
        .acked
        .add_time(*acks.lock().unwrap().values().max().unwrap() - began);
    waves
        .writes
        .add(arm.writes(POOLS[0]).max(arm.writes(POOLS[1])) as f64);
    waves.peak.add(usage::memory(&controller, "VmHWM"));
    waves.cpu.add_time(usage::cpu(&controller));
}
