//! How soon the API server has accepted the last eviction of a full node.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::relay::Entry;
use lab::{Controllers, Process, Relay, millis, secs};
use tokio::time::sleep;

use crate::figures::{Figures, Panel, Row, Samples, Unit};
use crate::profile::Profile;
use crate::rig::{Rig, Site, last_accepted};
use crate::{pods, usage};

const SIZES: [usize; 2] = [110, 250];
const BESIDE_BARE: f64 = 1.15;
const LATENCY: Duration = millis(100);
/// The bench reads no audit log for this long after a burst begins, so as not to slow it.
const HANDS_OFF: Duration = millis(1500);

/// curl over HTTP/2, with 100 requests at a time.
#[derive(Clone, Copy, PartialEq)]
enum Curl {
    Bare,
    /// It also watches the node's pods, as the agent has to. That shows what the watch costs.
    Watching,
}

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let rig = Rig::start(binary, Controllers::None).await;
    let _lease = rig.hold_lease();
    let mut figures = Figures::default();
    // First, so that the API server is warm for the two that it limits.
    let kubectl = kubectl(&rig, repeats).await;
    for (count, kubectl) in SIZES.into_iter().zip(kubectl) {
        let (mut profile, mut cpu) = (Profile::new(), Samples::new(Unit::Millis));
        let (mut bare, mut watching) = (Profile::new(), Profile::new());
        let url = rig.cluster.url();
        for _ in 0..repeats {
            let site = full_node(&rig, count).await;
            cpu.add_time(lastcall(&rig, &site, count, &mut profile).await);
            curl(&rig, &url, count, Curl::Bare, &mut bare).await;
            curl(&rig, &url, count, Curl::Watching, &mut watching).await;
        }
        figures.notes.extend([
            format!("evict: {count} pods, lastcall: {profile}. CPU time: {cpu}"),
            format!("evict: {count} pods, curl: {bare}"),
            format!("evict: {count} pods, curl with a watch: {watching}"),
        ]);
        let bare = bare.total;
        let ours = profile.total.clone();
        let (sooner, of_bare) = (
            kubectl.median() / ours.median(),
            ours.median() / bare.median(),
        );
        let title = format!("Last eviction accepted, {count} pods");
        figures.rows.extend([
            Row {
                measure: title.clone(),
                lastcall: format!("{ours}: {sooner:.0} times sooner"),
                peers: format!("`kubectl drain`: {kubectl}"),
                target: "40 times sooner".into(),
                met: sooner >= 40.0,
            },
            Row {
                measure: "The same, beside a bare client".into(),
                lastcall: format!("{of_bare:.2} times its time"),
                peers: format!("curl over HTTP/2: {bare}"),
                target: format!("{BESIDE_BARE} times"),
                met: of_bare <= BESIDE_BARE,
            },
        ]);
        let bars = [
            ("lastcall", ours),
            ("curl", bare),
            ("kubectl drain", kubectl),
        ];
        let bars = bars.map(|(name, samples)| (name.into(), samples)).into();
        figures.panels.push(Panel { title, bars });
    }
    figures.extend(far_away(&rig, repeats).await);
    figures
}

/// Many workloads, and an API server that is slow to reach.
async fn far_away(rig: &Rig, repeats: usize) -> Figures {
    let (count, mut ours, mut bare) = (250, Profile::new(), Profile::new());
    let mut connections = Samples::new(Unit::Count);
    for _ in 0..repeats {
        let site = rig.site().await;
        let pod =
            |site: &Site, n| pods::small(site, n).owner("ReplicaSet", &format!("app-{}", n % 50));
        pods::run(&site, count, pod).await;
        let relay = Relay::start(&rig.cluster, Entry::Direct);
        let kubeconfig = relay.kubeconfig_for_token(&site.token);
        let agent = rig.agent_through(&site, &kubeconfig).await;
        relay.set_latency(LATENCY);
        let signalled = agent.logind.begin_shutdown().await;
        sleep(HANDS_OFF).await;
        let evictions = rig.evictions(&site, signalled, count).await;
        ours.add(rig, &site, signalled, &evictions);
        connections.add(relay.connections() as f64);
        drop(agent);
        curl(rig, &relay.url(), count, Curl::Bare, &mut bare).await;
    }
    // curl is timed from its first request's arrival, so that request's way there is added.
    let bare_time = bare.total.later_by(LATENCY);
    let of_bare = ours.total.median() / bare_time.median();
    let row = Row {
        measure: format!(
            "The same, with 50 workloads and {} ms of latency",
            LATENCY.as_millis()
        ),
        lastcall: format!("{}: {of_bare:.2} times curl's", ours.total),
        peers: format!("curl over HTTP/2: {bare_time}"),
        target: format!("0.8 s, or {BESIDE_BARE} times"),
        met: ours.total.max() <= 0.8 || of_bare <= BESIDE_BARE,
    };
    let opened = "Connections to the API server, from the agent's start to then";
    Figures {
        rows: vec![row, Row::at_most(opened, &connections, 4.0)],
        notes: vec![
            format!("evict: far away, lastcall: {ours}"),
            format!("evict: far away, curl: {bare}"),
        ],
        ..Figures::default()
    }
}

async fn full_node(rig: &Rig, count: usize) -> Site {
    let site = rig.site().await;
    pods::run(&site, count, pods::small).await;
    site
}

/// From logind's signal. Gives the CPU time that the agent used.
pub async fn lastcall(rig: &Rig, site: &Site, count: usize, profile: &mut Profile) -> Duration {
    let agent = rig.agent(site).await;
    let before = usage::cpu(&agent.process);
    let signalled = agent.logind.begin_shutdown().await;
    sleep(HANDS_OFF).await;
    let evictions = rig.evictions(site, signalled, count).await;
    profile.add(rig, site, signalled, &evictions);
    usage::cpu(&agent.process) - before
}

/// From its first request's arrival, so its start costs it nothing. It has the agent's identity.
async fn curl(rig: &Rig, url: &str, count: usize, kind: Curl, profile: &mut Profile) {
    let site = full_node(rig, count).await;
    let request = |number| {
        let (path, body) = pods::eviction(&site, number);
        format!(
            "url = {url}{path}\njson = {body}\noauth2-bearer = {}\ncacert = {}\nhttp2\n",
            site.token,
            rig.cluster.ca_file().display(),
        )
    };
    let file = rig.audit.scratch().join("requests");
    let requests: Vec<_> = (0..count).map(request).collect();
    std::fs::write(&file, requests.join("next\n")).unwrap();
    let _watch = (kind == Curl::Watching).then(|| {
        let own = format!("fieldSelector=spec.nodeName={}", site.node);
        let watch = format!("{url}/api/v1/pods?watch=true&{own}");
        let args = [
            "--silent",
            "--output",
            "/dev/null",
            "--oauth2-bearer",
            &site.token,
            &watch,
        ];
        let mut command = rig.cluster.tool("curl", &args);
        Process::spawn("curl", command.arg("--cacert").arg(rig.cluster.ca_file()))
    });
    sleep(millis(400)).await;

    let args = [
        "--silent",
        "--parallel",
        "--parallel-max",
        "100",
        "--config",
    ];
    let mut command = rig.cluster.tool("curl", &args);
    command.arg(file);
    let began = Instant::now();
    Process::spawn("curl", &mut command)
        .succeed(secs(120))
        .await;
    let evictions = rig.evictions(&site, began, count).await;
    let first = evictions.iter().map(|e| e.received).min().unwrap();
    profile.add(rig, &site, first, &evictions);
}

/// From its first eviction's arrival. Its own rate limit, which no flag lifts, sets its time, so
/// all its runs can go side by side.
async fn kubectl(rig: &Rig, repeats: usize) -> [Samples; 2] {
    let mut runs = Vec::new();
    for (size, count) in SIZES.into_iter().enumerate() {
        for _ in 0..repeats {
            runs.push((size, count, full_node(rig, count).await));
        }
    }
    let times = runs
        .iter()
        .zip(0..)
        .map(async |((size, count, site), turn)| {
            sleep(millis(300) * turn).await;
            let args = ["drain", &site.node, "--force", "--ignore-daemonsets"];
            let began = Instant::now();
            let _drain = Process::spawn("kubectl", &mut rig.cluster.tool("kubectl", &args));
            let evictions = rig.evictions(site, began, *count).await;
            (*size, last_accepted(&evictions) - evictions[0].received)
        });
    let mut samples = [Unit::Seconds; 2].map(Samples::new);
    for (size, time) in join_all(times).await {
        samples[size].add_time(time);
    }
    samples
}
