//! The controller in a large cluster: idle, and while a tenth of the Nodes are marked at once.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use lab::arm::{self, Member};
use lab::lastcall::Running;
use lab::wait::progress;
use lab::{Arm, Controllers, Lastcall, marks, millis, secs, until};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::figures::{Figures, Row, Samples, Unit};
use crate::large::{self, Large, SIZES, address, node_name, vm_name};
use crate::rig::{NAMESPACE, Rig};
use crate::usage;

/// On one load balancer, so they are written one after the other.
const POOLS: [&str; 2] = ["public/by-address", "public/by-nic"];
const WRITE_LATENCY: Duration = secs(1);
/// The notice outlasts the controller's reading, so that the peak has every affected pod.
const NOTICE: SignedDuration = SignedDuration::from_secs(118);
const SLOW: Duration = secs(300);

struct Waves {
    idle: Samples,
    peak: Samples,
    marking: Samples,
    acked: Samples,
    answered: Samples,
    settled: Samples,
    cpu: Samples,
    released: Samples,
}

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let small = waves(binary, SIZES[0], repeats).await;
    let large = waves(binary, SIZES[1], repeats).await;

    let bound = WRITE_LATENCY * 3 * POOLS.len() as u32 + secs(2);
    let growth = |of: fn(&Waves) -> &Samples| of(&large).median() / of(&small).median();
    let (memory, cpu) = (growth(|waves| &waves.peak), growth(|waves| &waves.cpu));
    let note = |(size, w): (Large, &Waves)| {
        format!(
            "controller: {} Nodes. Idle {}, peak {}, CPU time {}. The last mark came after {}, the last \
             ack after {} and the last answer after {}. It was quiet after {}, having released {} pods",
            size.nodes,
            w.idle,
            w.peak,
            w.cpu,
            w.marking,
            w.acked,
            w.answered,
            w.settled,
            w.released
        )
    };
    let idle = "Controller's peak memory until idle: 5,000 Nodes, 10,000 Services, 150,000 pods";
    Figures {
        rows: vec![
            Row::at_most(idle, &large.idle, 48.0),
            Row::at_most("The same, with 500 nodes draining", &large.peak, 96.0),
            Row {
                target: format!("3 write latencies a pool, plus 2 s: {} s", bound.as_secs()),
                ..Row::at_most(
                    "First of those marks to the last ack",
                    &large.acked,
                    bound.as_secs_f64(),
                )
            },
            Row {
                measure: "Controller's growth from 500 Nodes to 5,000".into(),
                lastcall: format!("Memory {memory:.1} times, CPU time {cpu:.1} times"),
                peers: String::new(),
                target: "Linear: 10 times".into(),
                met: memory.max(cpu) <= 10.0,
            },
        ],
        notes: SIZES.into_iter().zip([&small, &large]).map(note).collect(),
        ..Figures::default()
    }
}

fn path(node: u32) -> String {
    format!("/api/v1/nodes/{}", node_name(node))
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

async fn waves(binary: &Path, size: Large, repeats: usize) -> Waves {
    let rig = Rig::start(binary, Controllers::None).await;
    progress("Filling the cluster", fill(&rig, size)).await;
    let [idle, peak] = [Unit::Mebibytes; 2].map(Samples::new);
    let [marking, acked, answered, settled, cpu] = [Unit::Seconds; 5].map(Samples::new);
    let released = Samples::new(Unit::Count);
    let mut waves = Waves {
        idle,
        peak,
        marking,
        acked,
        answered,
        settled,
        cpu,
        released,
    };
    let marked = 0..size.nodes / 10;
    for repeat in 0..repeats {
        if repeat > 0 {
            reset(&rig, size, marked.clone()).await;
        }
        wave(&rig, size, marked.clone(), &mut waves).await;
    }
    waves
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

/// With a new controller and new pools.
async fn wave(rig: &Rig, size: Large, marked: Range<u32>, waves: &mut Waves) {
    let arm = pools(size).await;
    let controller = idle_controller(rig, &arm).await;
    waves.idle.add(usage::memory(&controller, "VmHWM"));

    let [acks, answers] = [(); 2].map(|()| Arc::<Mutex<HashMap<String, Instant>>>::default());
    let seen = [acks.clone(), answers.clone()];
    let draining = format!("/api/v1/nodes?labelSelector={}", marks::DRAINING);
    let _watch = rig.cluster.watch(&draining, move |_, node| {
        let is_acked = marks::is_acked(&node) && marks::ack(&node)["result"] == "down";
        let is_answered = node["metadata"]["annotations"]["lastcall/holds"].is_string();
        for (times, _) in seen.iter().zip([is_acked, is_answered]).filter(|it| it.1) {
            let name = node["metadata"]["name"].to_string();
            times
                .lock()
                .unwrap()
                .entry(name)
                .or_insert_with(Instant::now);
        }
    });
    let mark = async |(node, patch)| drop(rig.cluster.patch(&path(node), patch).await);
    let (patches, began) = (mark_patches(size, marked.clone()), Instant::now());
    stream::iter(patches).for_each_concurrent(64, mark).await;
    waves.marking.add_time(began.elapsed());
    for (times, samples) in [(acks, &mut waves.acked), (answers, &mut waves.answered)] {
        let has_all = async || times.lock().unwrap().len() == marked.len();
        until("every ack and answer", SLOW, has_all).await;
        samples.add_time(*times.lock().unwrap().values().max().unwrap() - began);
    }
    assert!(
        POOLS
            .iter()
            .all(|pool| arm.down(pool).len() == marked.len())
    );
    until("the controller to settle", SLOW, async || {
        is_quiet(&controller).await
    })
    .await;
    waves.settled.add_time(began.elapsed());
    waves.peak.add(usage::memory(&controller, "VmHWM"));
    waves.cpu.add_time(usage::cpu(&controller));
    let released = rig
        .cluster
        .list("/api/v1/pods?labelSelector=app,!pod-template-hash");
    waves.released.add(released.await.len() as f64);
}

async fn pools(size: Large) -> Arm {
    let arm = Arm::start().await;
    let by_address = |n| Member::ip(&node_name(n), &address(n));
    let by_nic = |n| Member::nic(&node_name(n), &vm_name(n));
    arm.set_pool(POOLS[0], (0..size.nodes).map(by_address));
    arm.set_pool(POOLS[1], (0..size.nodes).map(by_nic));
    arm.set_write_latency(WRITE_LATENCY);
    arm
}

/// A controller that leads, and has applied the topology rules to every Service.
async fn idle_controller(rig: &Rig, arm: &Arm) -> Running {
    let token = rig
        .cluster
        .token(NAMESPACE, "lastcall-controller", None)
        .await;
    let controller = Lastcall::new(&rig.binary, &["controller", "--namespace", NAMESPACE])
        .kubeconfig(rig.cluster.kubeconfig_for_token(&token))
        .config(&json!({"loadBalancer": arm.settings()}).to_string())
        .arm(arm)
        .env("AZURE_CLIENT_SECRET", arm::SECRET)
        .env("POD_NAME", "bench")
        .spawn();
    until("the controller to lead and settle", SLOW, async || {
        let is_quiet = is_quiet(&controller).await;
        let (_, metrics) = controller.get("/metrics").await.unwrap_or_default();
        is_quiet
            && metrics.contains("lastcall_controller_leader 1")
            && metrics.contains(r#"rule="one-node",status="unknown"} 0"#)
    })
    .await;
    controller
}

async fn is_quiet(controller: &Running) -> bool {
    let before = usage::cpu(controller);
    sleep(secs(1)).await;
    usage::cpu(controller) - before <= millis(50)
}

/// What each node's agent would write: a cordon, and a notice that offers every pod for replacement.
fn mark_patches(size: Large, marked: Range<u32>) -> Vec<(u32, Value)> {
    let mut offers = vec![json!({}); marked.len()];
    for pod in size.pods().filter(|pod| marked.contains(&pod.node())) {
        let offer = json!({"replace": true, "waits": pod.app.has_high_priority()});
        offers[pod.node() as usize][pod.uid()] = offer;
    }
    let (now, labels) = (Timestamp::now(), json!({marks::DRAINING: "spot-eviction"}));
    let patch = |pods| {
        let notice = json!({
            "v": 1, "id": "wave", "source": "imds", "reason": "spot-eviction", "pods": pods,
            "started": now, "deadline": now + NOTICE, "added": {"labels": labels, "cordon": true},
        });
        json!({
            "metadata": {"annotations": {"lastcall/notice": notice.to_string()}, "labels": labels},
            "spec": {"unschedulable": true},
        })
    };
    marked.zip(offers.into_iter().map(patch)).collect()
}
