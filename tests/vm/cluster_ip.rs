//! Clients of ClusterIP Services on another node, through a Spot eviction with the default config.

use std::time::Instant;

use lab::client::Client;
use lab::imds::Event;
use lab::stage::Stage;
use lab::survivor::{SURVIVOR, Survivor};
use lab::{Api, secs};
use serde_json::json;

/// One replica, which is replaced first.
const SOLE: &str = "sole";
/// The same, but it opts out.
const CONTROL: &str = "control";
/// One of two endpoints, which is withdrawn before its SIGTERM.
const WITHDRAWN: &str = "withdrawn";
/// One of two endpoints, which is left running, and is withdrawn by its gate before the VM goes.
const STAYS: &str = "stays";

#[tokio::test]
async fn a_sole_replica_and_withdrawn_pods_lose_no_request() {
    let stage = Stage::start(crate::lastcall(), json!({})).await;
    let survivor = Survivor::start(&stage.cluster).await;
    run_workloads(&stage, &survivor).await;
    let start = async |name| {
        let client = survivor.client_of(name).await;
        client.wait_steady().await;
        client
    };
    let (sole, control, withdrawn, stays) =
        tokio::join!(start(SOLE), start(CONTROL), start(WITHDRAWN), start(STAYS));
    survivor.set_cordoned(false).await;

    let event = stage.imds.announce(Event::new("Preempt", secs(30)));
    tokio::time::sleep_until(event.deadline.into()).await;
    stage.vm.kill();
    tokio::time::sleep(secs(3)).await;

    let count = async |name, client: &Client| {
        let count = client.count_since(event.at).await;
        let last = client.served_by_vm().pop().unwrap().max(event.at);
        let sigterm = stage.workloads.report(name).sigterm;
        let since = |at: Instant| at - event.at;
        println!(
            "{name}: {count}; the VM's last at {:.1?}, SIGTERM at {:.1?}",
            since(last),
            sigterm.map(since)
        );
        (count, last, sigterm)
    };
    let (sole, control, withdrawn, stays) = tokio::join!(
        count(SOLE, &sole),
        count(CONTROL, &control),
        count(WITHDRAWN, &withdrawn),
        count(STAYS, &stays)
    );
    for (count, ..) in [sole, withdrawn, stays] {
        assert!(count.failed == 0 && count.served_by_vm >= 10, "{count:?}");
    }
    assert!(control.0.failed >= 40, "the lab cannot show a loss");
    assert!(withdrawn.1 + secs(1) < withdrawn.2.expect("a SIGTERM"));
    assert!(stays.1 + secs(2) < event.deadline && stays.2.is_none());
    for name in [SOLE, WITHDRAWN] {
        stage.workloads.report(name).times_since(event.at);
    }
}

/// Every server stops listening at SIGTERM. kube-proxy applies one change a second, so a change to another
/// Service could delay the sole replica's removal until after that. The others are therefore in a later phase.
async fn run_workloads(stage: &Stage, survivor: &Survivor) {
    let api: &Api = &stage.cluster;
    let server = |name: &str| survivor.server(&stage.workloads, name, secs(1));
    let later = |name| {
        server(name)
            .priority_class("system-cluster-critical")
            .grace(5)
    };
    survivor.deploy(server(SOLE), secs(8)).await;
    let control = later(CONTROL).annotation("lastcall/replace", "false");
    survivor.deploy(control, secs(8)).await;
    for name in [WITHDRAWN, STAYS] {
        let twin = server(&format!("{name}-twin")).label("app", name);
        api.create(twin.on(SURVIVOR)).await;
    }
    let gates = json!({"spec": {"readinessGates": [{"conditionType": "lastcall/serving"}]}});
    let stays = server(STAYS).label("cluster.x-k8s.io/drain", "skip");
    let pods = [later(WITHDRAWN), stays.set(gates)];
    stage
        .run(pods.map(|pod| pod.annotation("lastcall/withdraw", "3s")))
        .await;
    for name in [SOLE, CONTROL] {
        stage.workloads.wait_running(name, secs(180)).await;
    }
}
