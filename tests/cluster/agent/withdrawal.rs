//! Pods that leave their endpoints before SIGTERM. The test plays the controller and the kubelet's writes.

use std::time::Instant;

use lab::api::is_ready;
use lab::{secs, until};
use serde_json::{Value, json};

use super::identities::allowed_only;
use super::rig::{Rig, SOON, lines_with};

const GATE: &str = "lastcall/serving";

/// Grants every withdrawal that the notice asks for.
async fn grant(rig: &Rig) {
    let offered = |notice: &Value| notice["pods"].as_object().is_some_and(|p| !p.is_empty());
    let mut notice = rig.notice_where("the offer", offered).await;
    for offer in notice["pods"].as_object_mut().unwrap().values_mut() {
        *offer = json!({"withdraw": offer["withdraw"]});
    }
    let holds = json!({"id": notice["id"], "pods": notice["pods"]});
    rig.annotate("lastcall/holds", holds).await;
}

async fn wait_for(rig: &Rig, pod: &str, kind: &str, status: &str) {
    until(
        &format!("{pod} to have {kind}={status}"),
        SOON,
        async || {
            let pod = rig.cluster.get(&rig.node.pod_path(pod)).await;
            let mut conditions = pod["status"]["conditions"].as_array().unwrap().iter();
            conditions.any(|c| c["type"] == kind && c["status"] == status)
        },
    )
    .await;
}

/// The pods' phase starts late, so that a slow test still answers before they are evicted.
fn config(withdraw: &str) -> String {
    format!("withdraw: {withdraw}\nphases: [{{name: all, after: 4s}}]")
}

#[tokio::test]
async fn pods_stay_withdrawn_until_the_notice_is_cancelled() {
    let rig = Rig::new().await;
    let gates = json!({"spec": {"readinessGates": [{"conditionType": GATE}]}});
    let pods = [rig.node.pod("plain"), rig.node.pod("gated").set(gates)];
    rig.node.run(pods).await;
    let _agent = rig.agent(&config("2m")).await;
    wait_for(&rig, "gated", GATE, "True").await;

    let event = rig.announce("Reboot", 280);
    grant(&rig).await;
    wait_for(&rig, "gated", GATE, "False").await;
    wait_for(&rig, "plain", "Ready", "False").await;
    let conditions = ["Ready", "ContainersReady"].map(|c| json!({"type": c, "status": "True"}));
    let path = rig.node.pod_path("plain") + "/status";
    let restored = json!({"status": {"conditions": conditions}});
    assert!(is_ready(&rig.cluster.patch(&path, restored).await));
    wait_for(&rig, "plain", "Ready", "False").await;

    rig.imds.remove(&event.id);
    wait_for(&rig, "plain", "Ready", "True").await;
    wait_for(&rig, "gated", GATE, "True").await;
    assert_eq!(rig.node.kubelet.stops().len(), 0);
}

#[tokio::test]
async fn a_withdrawn_pod_is_evicted_after_its_time_although_it_has_spent_its_budget() {
    let rig = Rig::new().await;
    let other = rig.cluster.node().await;
    let elsewhere = rig.node.pod("other").label("app", "web").on(&other.name);
    tokio::join!(rig.node.run([rig.node.pod("web")]), other.run([elsewhere]));
    rig.node.budget("web", 1).await;
    let _agent = rig.agent(&config("3s")).await;
    let began = Instant::now();
    rig.announce("Reboot", 280);
    grant(&rig).await;
    wait_for(&rig, "web", "Ready", "False").await;
    let stop = rig.asked("web").await;
    assert!(stop.asked > began + secs(7));
    assert_eq!(stop.disruption.as_deref(), Some("EvictionByEvictionAPI"));
}

#[tokio::test]
async fn without_the_right_the_agent_says_so_once_and_drains() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("a"), rig.node.pod("b")]).await;
    let rights = json!(["nodes", "pods", "pods/eviction", "services", "events"]);
    let kubeconfig = allowed_only(&rig, rights).await;
    let agent = rig.command(&config("2m")).kubeconfig(kubeconfig);
    let agent = agent.start().await;
    rig.announce("Reboot", 280);
    grant(&rig).await;
    tokio::join!(rig.ended("a"), rig.ended("b"));
    assert_eq!(lines_with(&agent, "cannot write a pod's readiness"), 1);
}
