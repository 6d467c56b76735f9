//! The agent's peak memory, from its start to the end of a drain of a full node.

use std::path::Path;

use lab::kubelet::Kubelet;
use lab::{Controllers, secs};

use crate::figures::{Figures, Row, Samples, Unit};
use crate::rig::{Rig, SOON, last_accepted};
use crate::{pods, usage};

pub const PODS: usize = 110;

pub async fn run(binary: &Path, build: &str, repeats: usize) -> Figures {
    let rig = Rig::start(binary, Controllers::None).await;
    let _lease = rig.hold_lease();
    let [mut peak, mut at_start, mut heap, mut binary] = [Unit::Mebibytes; 4].map(Samples::new);
    let [mut cpu, mut evicted] = [Unit::Seconds; 2].map(Samples::new);
    let mut pod_size = 0;
    for _ in 0..repeats {
        let site = rig.site().await;
        // Slow enough that the agent distrusts its silent watch, and lists them all again.
        pods::run(&site, PODS, |site, n| {
            pods::realistic(site, n).needs(secs(5))
        })
        .await;
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}",
            site.namespace,
            pods::name(0)
        );
        pod_size = site.api.get(&path).await.to_string().len();
        let _kubelet = Kubelet::start(&rig.cluster, &site.node);
        let agent = rig.agent(&site).await;
        at_start.add(usage::memory(&agent.process, "VmHWM"));

        let before = usage::cpu(&agent.process);
        let signalled = agent.logind.begin_shutdown().await;
        site.ack().await;
        evicted.add_time(last_accepted(&rig.evictions(&site, signalled, PODS).await) - signalled);
        agent.logind.wait_released(SOON).await;
        peak.add(usage::memory(&agent.process, "VmHWM"));
        heap.add(usage::memory(&agent.process, "RssAnon"));
        binary.add(usage::memory(&agent.process, "RssFile"));
        cpu.add_time(usage::cpu(&agent.process) - before);
    }
    let title = format!(
        "Agent's peak memory, {PODS} pods of {} kB: {build}",
        pod_size / 1000
    );
    Figures {
        rows: vec![Row::at_most(title, &peak, 12.0)],
        notes: vec![format!(
            "memory: {build}. Peak before the drain {at_start}. After it, heap {heap} and \
             binary {binary}. The drain took {cpu} of CPU time, and {evicted} to its last eviction"
        )],
        ..Figures::default()
    }
}
