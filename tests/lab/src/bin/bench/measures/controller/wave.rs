//! One controller, from its start until it has dealt with a wave of marks.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use lab::arm::{self, Member};
use lab::lastcall::Running;
use lab::{Arm, Lastcall, marks, secs, until};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::figures::{Samples, Unit};
use crate::large::{Large, address, node_name, vm_name};
use crate::rig::{NAMESPACE, Rig};
use crate::usage;

/// On one load balancer, so they are written one after the other.
pub const POOLS: [&str; 2] = ["public/by-address", "public/by-nic"];
pub const WRITE_LATENCY: Duration = secs(1);
/// The notice outlasts the controller's reading, so that the peak has every affected pod.
const NOTICE: SignedDuration = SignedDuration::from_secs(118);
const SLOW: Duration = secs(300);
/// Renewing the Lease and the watches brings less than this in a second.
const QUIET_BYTES: u64 = 150_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The default config, and notices that offer every pod for replacement.
    Workloads,
    /// `adminState` with every Node in both pools, and notices that offer no pod.
    Pools,
}

pub struct Waves {
    size: Large,
    kind: Kind,
    pub idle: Samples,
    pub peak: Samples,
    pub acked: Samples,
    pub cpu: Samples,
    marking: Samples,
    answered: Samples,
    settled: Samples,
    released: Samples,
}

impl Waves {
    pub fn new(size: Large, kind: Kind) -> Self {
        let [idle, peak] = [Unit::Mebibytes; 2].map(Samples::new);
        let [acked, cpu, marking, answered, settled] = [Unit::Seconds; 5].map(Samples::new);
        let released = Samples::new(Unit::Count);
        Self {
            size,
            kind,
            idle,
            peak,
            acked,
            cpu,
            marking,
            answered,
            settled,
            released,
        }
    }

    pub fn marked(&self) -> Range<u32> {
        0..self.size.nodes / 10
    }

    pub async fn add(&mut self, rig: &Rig) {
        let arm = match self.kind {
            Kind::Pools => Some(pools(self.size).await),
            Kind::Workloads => None,
        };
        let controller = idle_controller(rig, arm.as_ref()).await;
        self.idle.add(usage::memory(&controller, "VmHWM"));

        let acks = Sightings::watch(rig, marks::is_acked);
        let has_answer = |node: &Value| !marks::holds(node).is_null();
        let answers = arm.is_none().then(|| Sightings::watch(rig, has_answer));
        let mark = async |(node, patch)| drop(rig.cluster.patch(&path(node), patch).await);
        let (patches, count) = (
            mark_patches(self.size, self.marked(), self.kind),
            self.marked().len(),
        );
        let began = Instant::now();
        stream::iter(patches).for_each_concurrent(64, mark).await;
        self.marking.add_time(began.elapsed());
        self.acked.add_time(acks.last_of(count).await - began);
        if let Some(arm) = &arm {
            assert!(POOLS.iter().all(|pool| arm.down(pool).len() == count));
        }
        if let Some(answers) = answers {
            self.answered.add_time(answers.last_of(count).await - began);
            until("the controller to settle", SLOW, async || {
                is_quiet(&controller, 3).await
            })
            .await;
            self.settled.add_time(began.elapsed());
            let released = rig
                .cluster
                .list("/api/v1/pods?labelSelector=app,!pod-template-hash");
            self.released.add(released.await.len() as f64);
        }
        self.peak.add(usage::memory(&controller, "VmHWM"));
        self.cpu.add_time(usage::cpu(&controller));
        let terms = controller.output().matches(" leading ").count();
        assert_eq!(terms, 1, "the controller lost its Lease");
    }
}

impl fmt::Display for Waves {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "controller: {} Nodes, {:?}. Idle {}, peak {}, CPU time {}. Last mark after {}, last ack after {}",
            self.size.nodes, self.kind, self.idle, self.peak, self.cpu, self.marking, self.acked
        )?;
        if self.kind == Kind::Workloads {
            write!(
                f,
                ". Every node answered after {}. Quiet after {}, with pods released: {}",
                self.answered, self.settled, self.released
            )?;
        }
        Ok(())
    }
}

/// When each marked Node first passed a test.
struct Sightings {
    times: Arc<Mutex<HashMap<String, Instant>>>,
    _watch: lab::task::Task,
}

impl Sightings {
    fn watch(rig: &Rig, test: fn(&Value) -> bool) -> Self {
        let times = Arc::<Mutex<HashMap<_, _>>>::default();
        let seen = times.clone();
        let draining = format!("/api/v1/nodes?labelSelector={}", marks::DRAINING);
        let _watch = rig.cluster.watch(&draining, move |_, node| {
            if test(&node) {
                let name = node["metadata"]["name"].to_string();
                seen.lock()
                    .unwrap()
                    .entry(name)
                    .or_insert_with(Instant::now);
            }
        });
        Self { times, _watch }
    }

    async fn last_of(self, count: usize) -> Instant {
        let has_all = async || self.times.lock().unwrap().len() == count;
        until(
            "the controller to write to every marked Node",
            SLOW,
            has_all,
        )
        .await;
        *self.times.lock().unwrap().values().max().unwrap()
    }
}

pub fn path(node: u32) -> String {
    format!("/api/v1/nodes/{}", node_name(node))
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
async fn idle_controller(rig: &Rig, arm: Option<&Arm>) -> Running {
    let token = rig
        .cluster
        .token(NAMESPACE, "lastcall-controller", None)
        .await;
    let mut command = Lastcall::new(&rig.binary, &["controller", "--namespace", NAMESPACE])
        .kubeconfig(rig.cluster.kubeconfig_for_token(&token))
        .env("POD_NAME", "bench");
    if let Some(arm) = arm {
        let config = json!({"loadBalancer": arm.settings()}).to_string();
        command = command
            .config(&config)
            .arm(arm)
            .env("AZURE_CLIENT_SECRET", arm::SECRET);
    }
    let controller = command.spawn();
    until("the controller to lead and settle", SLOW, async || {
        let is_quiet = is_quiet(&controller, 1).await;
        let (_, metrics) = controller.get("/metrics").await.unwrap_or_default();
        is_quiet
            && metrics.contains("lastcall_controller_leader 1")
            && metrics.contains(r#"rule="one-node",status="unknown"} 0"#)
    })
    .await;
    controller
}

async fn is_quiet(controller: &Running, seconds: u64) -> bool {
    let before = usage::received(controller);
    sleep(secs(seconds)).await;
    usage::received(controller).saturating_sub(before) <= QUIET_BYTES * seconds
}

/// What each node's agent would write: a cordon, and a notice that may offer every pod for replacement.
fn mark_patches(size: Large, marked: Range<u32>, kind: Kind) -> Vec<(u32, Value)> {
    let mut offers = vec![json!({}); marked.len()];
    for pod in size.pods().filter(|pod| marked.contains(&pod.node())) {
        let offer = json!({"replace": true, "waits": pod.app.has_high_priority()});
        offers[pod.node() as usize][pod.uid()] = offer;
    }
    let (now, labels) = (Timestamp::now(), json!({marks::DRAINING: "spot-eviction"}));
    let patch = |pods| {
        let notice = json!({
            "v": 1, "id": "wave", "source": "imds", "reason": "spot-eviction", "pods": (kind == Kind::Workloads).then_some(pods),
            "started": now, "deadline": now + NOTICE, "added": {"labels": labels, "cordon": true},
        });
        json!({
            "metadata": {"annotations": {"lastcall/notice": notice.to_string()}, "labels": labels},
            "spec": {"unschedulable": true},
        })
    };
    marked.zip(offers.into_iter().map(patch)).collect()
}
