//! What `mark`, `idle` and `memory` measure on Azure, on the other two clouds.

use std::path::Path;
use std::time::Duration;

use lab::cloud::{Cloud, Provider};
use lab::kubelet::Kubelet;
use lab::wait::progress;
use lab::{Controllers, millis, secs};
use tokio::time::sleep;

use super::memory::PODS;
use crate::figures::{Figures, Row, Samples, Unit};
use crate::rig::{Agent, Rig, SOON, Site};
use crate::{pods, usage};

const PROVIDERS: [(Provider, &str, f64); 2] = [
    (Provider::Aws, "AWS", 1050.0),
    (Provider::Gce, "Google Cloud", 50.0),
];
const EVENTS_PER_REPEAT: usize = 3;
const IDLE: Duration = secs(90);

struct Vm {
    agent: Agent,
    cloud: Cloud,
    site: Site,
}

impl Vm {
    async fn start(rig: &Rig, provider: Provider, pod_count: usize) -> Self {
        let (site, cloud) = (rig.site().await, Cloud::start(provider));
        pods::run(&site, pod_count, |site, n| {
            pods::realistic(site, n).needs(secs(5))
        })
        .await;
        let agent = rig.agent_as(&site, |command| command.cloud(&cloud)).await;
        Self { agent, cloud, site }
    }
}

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let rig = Rig::start(binary, Controllers::None).await;
    let _lease = rig.hold_lease();
    let mut figures = Figures::default();
    let mut add = |measure: String, samples: &Samples, most: f64| {
        figures.rows.push(Row::at_most(measure, samples, most));
    };
    let mut full = Vec::new();
    for (provider, name, most) in PROVIDERS {
        let marks = mark_times(&rig, provider, repeats * EVENTS_PER_REPEAT).await;
        add(
            format!("Preemption to Node marked, on {name}"),
            &marks,
            most,
        );
        for _ in 0..repeats {
            full.push(Vm::start(&rig, provider, PODS).await);
        }
    }
    let before = Vec::from_iter(full.iter().map(|vm| usage::cpu(&vm.agent.process)));
    progress(&format!("Idling for {IDLE:?}"), sleep(IDLE)).await;
    let idle = Vec::from_iter(
        full.iter()
            .zip(before)
            .map(|(vm, before)| usage::cpu(&vm.agent.process) - before),
    );
    for (provider, name, _) in PROVIDERS {
        let (mut cpu, mut peak) = (
            Samples::new(Unit::Millicores),
            Samples::new(Unit::Mebibytes),
        );
        for (vm, idle) in full
            .iter()
            .zip(&idle)
            .filter(|(vm, _)| vm.cloud.provider == provider)
        {
            cpu.add(1000.0 * idle.div_duration_f64(IDLE));
            let _kubelet = Kubelet::start(&rig.cluster, &vm.site.node);
            vm.cloud.preempt();
            vm.site.ack().await;
            vm.agent.logind.begin_shutdown().await;
            vm.agent.logind.wait_released(SOON).await;
            peak.add(usage::memory(&vm.agent.process, "VmHWM"));
        }
        add(format!("Agent's idle CPU, on {name}"), &cpu, 1.0);
        add(
            format!("Agent's peak memory with {PODS} pods, on {name}"),
            &peak,
            12.0,
        );
    }
    figures
}

async fn mark_times(rig: &Rig, provider: Provider, events: usize) -> Samples {
    let vm = Vm::start(rig, provider, 0).await;
    let mut times = Samples::new(Unit::Millis);
    for _ in 0..events {
        sleep(millis(fastrand::u64(200..1200))).await;
        let event = vm.cloud.preempt();
        times.add_time(rig.marked(&vm.site, event.at).await - event.at);
        vm.cloud.end_preemption();
        vm.site.wait_restored().await;
    }
    times
}
