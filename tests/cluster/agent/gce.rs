//! What is particular to Google Cloud.

use lab::cloud::{Cloud, Provider};
use lab::{marks, secs};
use serde_json::Value;

use super::rig::*;

const PREEMPTED: &str = "instance/preempted";
const MAINTENANCE: &str = "instance/maintenance-event";

fn coming(node: &Value) -> Value {
    let text = node["metadata"]["annotations"]["lastcall/events"].as_str();
    text.map_or(Value::Null, |text| {
        text.parse::<Value>().unwrap()["events"][0].take()
    })
}

#[tokio::test]
async fn the_soft_off_after_a_preemption_is_the_same_drain_under_the_lock() {
    let (rig, gce) = (Rig::new().await, Cloud::start(Provider::Gce));
    gce.set(
        "project/attributes/lastcall_events_preempt_notice",
        Some("40s"),
    );
    gce.set(
        "instance/attributes/lastcall_events_preempt_notice",
        Some("100s"),
    );
    rig.node
        .run([rig.node.pod("web").grace(600).needs(AGES)])
        .await;
    let agent = rig.agent_on(&gce, NO_ACK).await;
    gce.preempt();
    let first = rig.notice().await;
    assert!((60..=100).contains(&seconds_left(&first)), "{first}");
    rig.logind.begin_shutdown().await;
    rig.notice_where("the shutdown", |it| it["monotonic"]["shutdownMs"].is_u64())
        .await;
    let finished = rig.finish("web").await;
    assert!(rig.logind.wait_released(SOON).await >= finished);
    rig.ends_clean().await;
    let last = rig.notice().await;
    assert_eq!(
        ["id", "reason", "deadline"].map(|key| &last[key]),
        ["id", "reason", "deadline"].map(|key| &first[key])
    );
    assert_eq!(
        metric(
            &agent,
            r#"drains_total{reason="spot-eviction",outcome="clean"}"#
        )
        .await,
        1.0
    );
    assert!(gce.requests("kube-env").is_empty());
}

#[tokio::test]
async fn a_live_migration_is_a_freeze_and_its_503s_lose_no_preemption() {
    let (rig, gce) = (Rig::new().await, Cloud::start(Provider::Gce));
    let _agent = rig.agent_on(&gce, NO_ACK).await;
    gce.set(MAINTENANCE, Some("MIGRATE_ON_HOST_MAINTENANCE"));
    let node = rig
        .node_where("the freeze", |node| coming(node)["reason"] == "freeze")
        .await;
    assert!(!marks::is_cordoned(&node));
    gce.fail(PREEMPTED, Some(503));
    gce.preempt();
    gce.wait_reads(PREEMPTED, 2).await;
    gce.fail(PREEMPTED, None);
    rig.ends_clean().await;
    assert!(
        gce.requests(PREEMPTED)
            .iter()
            .all(|it| it.uri.contains("wait_for_change=true"))
    );
}

#[tokio::test]
async fn a_restarted_agent_keeps_the_first_sight_of_a_stop_that_is_an_hour_away() {
    let (rig, gce) = (Rig::new().await, Cloud::start(Provider::Gce));
    let agent = rig.agent_on(&gce, NO_ACK).await;
    gce.set(MAINTENANCE, Some("TERMINATE_ON_HOST_MAINTENANCE"));
    let first = coming(
        &rig.node_where("the stop", |node| coming(node)["reason"] == "redeploy")
            .await,
    );
    assert!((3500..=3600).contains(&seconds_left(&first)), "{first}");
    agent.kill();
    gce.fail(MAINTENANCE, Some(503));
    let agent = rig.agent_on(&gce, NO_ACK).await;
    gce.wait_reads(MAINTENANCE, 3).await;
    gce.fail(MAINTENANCE, None);
    agent
        .wait_for_log("TERMINATE_ON_HOST_MAINTENANCE", SOON)
        .await;
    lab::stays("the deadline", secs(3), async || {
        coming(&rig.node.get().await) == first
    })
    .await;
}
