//! Pods that wait for the load balancer.

use lab::objects::Service;
use lab::secs;
use serde_json::json;

use super::rig::*;

/// `web` is behind a `Local` Service, `api` behind a `Cluster` one, and `batch` behind none.
async fn serving() -> Rig {
    let rig = Rig::new().await;
    let (node, namespace) = (&rig.node, &rig.node.namespace);
    let controller = node
        .pod("controller")
        .label("app.kubernetes.io/name", "lastcall")
        .label("app.kubernetes.io/component", "controller");
    let pods = ["web", "api", "batch"].map(|name| node.pod(name));
    node.run(pods.into_iter().chain([controller])).await;
    rig.cluster.create(Service::local(namespace, "web")).await;
    let anywhere = json!({"spec": {"externalTrafficPolicy": "Cluster"}});
    rig.cluster
        .create(Service::local(namespace, "api").set(anywhere))
        .await;
    rig
}

#[tokio::test]
async fn serving_pods_and_the_controller_wait_for_the_ack_and_delay_no_other() {
    let rig = serving().await;
    let _agent = rig.agent("ack: {holdFor: 10m}").await;
    rig.preempt(1800);
    rig.ended("api").await;
    rig.ended("batch").await;
    let stale = json!({"id": "an-earlier-drain", "result": "down"});
    rig.annotate("lastcall/ack", stale).await;
    rig.settle().await;
    let acked = rig.ack("down").await;
    for pod in ["web", "controller"] {
        assert!(rig.asked(pod).await.asked >= acked);
    }
    assert_eq!(rig.ends_clean().await["ack"], "down");
}

#[tokio::test]
async fn with_no_ack_a_serving_pod_goes_on_after_hold_for() {
    let rig = serving().await;
    let _agent = rig.agent("ack: {holdFor: 4s}").await;
    let event = rig.preempt(1800);
    assert!(rig.asked("web").await.asked >= event.at + secs(4));
}

#[tokio::test]
async fn with_no_ack_a_serving_pod_goes_on_after_a_third_of_the_time_and_that_is_recorded() {
    let rig = serving().await;
    let _agent = rig.agent("ack: {holdFor: 10m}").await;
    let event = rig.preempt(23);
    let web = rig.asked("web").await;
    assert!(web.asked >= event.at + secs(7));
    assert!((9..=14).contains(&web.grace), "{}", web.grace);
    rig.ends_unclean("no ack came").await;
}

#[tokio::test]
async fn hold_pods_chooses_who_waits() {
    let first_stops = async |ack: &str, expected| {
        let rig = serving().await;
        let _agent = rig.agent(&format!("ack: {{holdFor: 10m, {ack}}}")).await;
        rig.preempt(1800);
        rig.notice().await;
        rig.settle().await;
        let count = async || rig.node.kubelet.stops().len() == expected;
        lab::until(ack, SOON, count).await;
        rig.ack("skipped").await;
        rig.ends_clean().await;
    };
    tokio::join!(
        first_stops("holdPods: all", 0),
        first_stops("holdPods: none", 4),
        first_stops("holdPods: all, required: false", 4),
    );
}
