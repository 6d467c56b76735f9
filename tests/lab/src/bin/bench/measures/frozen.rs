//! What the agent uses while it drains a full node against an API server whose etcd is frozen.

use std::path::Path;

use futures_util::{StreamExt, stream};
use lab::imds::Event;
use lab::kubelet::Kubelet;
use lab::{Controllers, millis, secs, until};
use tokio::time::sleep;

use crate::figures::{Figures, Row, Samples, Unit};
use crate::rig::Rig;
use crate::{pods, usage};

const PODS: usize = 250;
const FROZEN_SECONDS: u64 = 28;
const AT_ONCE: usize = 3;

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let (mut peak, mut files) = (Samples::new(Unit::Mebibytes), Samples::new(Unit::Count));
    let runs = stream::iter(0..repeats).map(|_| drain(binary));
    for (memory, open) in runs.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
        peak.add(memory);
        files.add(open as f64);
    }
    Figures {
        rows: vec![Row {
            measure: format!(
                "Agent's peak memory and open files, {PODS} pods, etcd frozen for {FROZEN_SECONDS} s"
            ),
            lastcall: format!("{peak}; files: {files}"),
            peers: String::new(),
            target: "24 MiB and 128 files".into(),
            met: peak.max() < 24.0 && files.max() < 128.0,
        }],
        ..Figures::default()
    }
}

/// Gives the peak memory and the most open files.
async fn drain(binary: &Path) -> (f64, usize) {
    // Each run has its own control plane, so that it meets no backlog from the last one.
    let rig = Rig::start(binary, Controllers::None).await;
    let lease = rig.hold_lease();
    let site = rig.site().await;
    pods::run(&site, PODS, pods::realistic).await;
    let kubelet = Kubelet::start(&rig.cluster, &site.node);
    let agent = rig.agent(&site).await;

    drop(lease);
    rig.cluster.freeze_etcd(true);
    let event = agent.imds.announce(Event::new("Preempt", secs(30)));
    let mut most = 0;
    while event.at.elapsed() < secs(FROZEN_SECONDS) {
        most = most.max(usage::open_files(&agent.process));
        sleep(millis(50)).await;
    }
    rig.cluster.freeze_etcd(false);
    until("every pod to stop", secs(300), async || {
        most = most.max(usage::open_files(&agent.process));
        kubelet.stops().len() >= PODS
    })
    .await;
    (usage::memory(&agent.process, "VmHWM"), most)
}
