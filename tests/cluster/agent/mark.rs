//! What is written on the Node, and what is taken off again.

use lab::marks::{self, DRAINING};
use lab::{secs, until};
use serde_json::{Value, json};

use super::rig::*;

const EVERY_MARK: &str = "ack: {required: false}
taint: true
extraLabels: {example.com/going: 'yes'}";

fn taint(key: &str) -> Value {
    json!({"key": key, "effect": "NoSchedule"})
}

#[tokio::test]
async fn the_mark_is_one_guarded_patch_and_the_restore_removes_exactly_that() {
    let rig = Rig::with_node(|n| n.set(json!({"spec": {"taints": [taint("theirs")]}}))).await;
    rig.node.run([rig.node.pod("web")]).await;
    let before = rig.node.get().await;
    let _agent = rig.agent(EVERY_MARK).await;
    let event = rig.preempt(600);
    rig.ends_clean().await;

    let patches = rig.sent("PATCH", "/nodes/");
    let mark = &patches[0].body;
    assert!(mark["metadata"]["resourceVersion"].is_string());
    assert_eq!(marks::label(mark), Some("spot-eviction"));
    assert!(marks::is_cordoned(mark));
    let notice = marks::notice(mark);
    assert_eq!(
        (&notice["v"], &notice["source"]),
        (&json!(1), &json!("imds"))
    );
    assert!(notice["bootId"].is_string());
    let deadline: jiff::Timestamp = notice["deadline"].as_str().unwrap().parse().unwrap();
    let left = deadline.duration_since(jiff::Timestamp::now()).as_secs();
    assert!((500..=601).contains(&left), "{left}");
    // Neither a NoExecute nor an out-of-service taint, at any point.
    let ours = json!({"key": DRAINING, "value": "spot-eviction", "effect": "NoSchedule"});
    assert_eq!(mark["spec"]["taints"], json!([taint("theirs"), ours]));
    for taints in patches.iter().map(|patch| &patch.body["spec"]["taints"]) {
        assert!(taints.is_null() || *taints == mark["spec"]["taints"]);
    }

    rig.imds.remove(&event.id);
    let after = rig.restored().await;
    assert_eq!(after["spec"], before["spec"]);
    assert_eq!(after["metadata"]["labels"], before["metadata"]["labels"]);
}

#[tokio::test]
async fn after_three_conflicts_both_writers_changes_are_there() {
    let rig = Rig::new().await;
    let _agent = rig.agent(EVERY_MARK).await;
    rig.watching().await;
    rig.proxy.silence_watches();
    rig.patch(json!({"spec": {"taints": [taint("theirs")]}}))
        .await;
    rig.proxy.fail("PATCH", "/nodes/", 409, 3);
    rig.preempt(600);
    let node = rig.node_where("the mark", marks::is_cordoned).await;
    let taints = node["spec"]["taints"].as_array().unwrap();
    let keys: Vec<_> = taints.iter().map(|taint| &taint["key"]).collect();
    assert_eq!(keys, ["theirs", DRAINING]);
}

#[tokio::test]
async fn pods_do_not_wait_for_the_mark_and_the_mark_is_not_given_up() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    let agent = rig.agent("").await;
    rig.proxy.fail("PATCH", "/nodes/", 500, usize::MAX);
    rig.preempt(600);
    rig.ended("web").await;
    agent.wait_for_log("cannot write the Node", SOON).await;
    assert_eq!(code(&agent, "/lb").await, 503);
    rig.proxy.heal();
    rig.ack("down").await;
    rig.ends_clean().await;
}

#[tokio::test]
async fn marks_that_are_removed_during_a_drain_are_put_back() {
    let rig = Rig::new().await;
    rig.node
        .run([rig.node.pod("web").grace(600).needs(AGES)])
        .await;
    let _agent = rig.agent("").await;
    rig.preempt(600);
    let id = rig.notice().await["id"].take();
    rig.patch(json!({"spec": {"unschedulable": null}})).await;
    rig.node_where("the cordon", marks::is_cordoned).await;
    let bare = json!({"labels": {DRAINING: null}, "annotations": {"lastcall/notice": null}});
    rig.patch(json!({"metadata": bare})).await;
    assert_eq!(rig.notice().await["id"], id);
    assert_eq!(marks::label(&rig.node.get().await), Some("spot-eviction"));
}

#[tokio::test]
async fn a_cordon_that_is_not_only_lastcalls_stays() {
    let keeps_cordon = async |before: Value, during: Value, deleted: bool| {
        let rig = Rig::with_node(|node| node.set(before)).await;
        let _agent = rig.agent(NO_ACK).await;
        let event = rig.preempt(600);
        rig.ends_clean().await;
        rig.patch(during).await;
        if deleted {
            rig.cluster.delete(&rig.node.path()).await;
        }
        rig.imds.remove(&event.id);
        let node = rig.restored().await;
        assert!(marks::is_cordoned(&node) && marks::label(&node).is_none());
    };
    let autoscaler = json!({"spec": {"taints": [taint("ToBeDeletedByClusterAutoscaler")]}});
    let finalizer = json!({"metadata": {"finalizers": ["example.com/wait"]}});
    tokio::join!(
        keeps_cordon(json!({"spec": {"unschedulable": true}}), json!({}), false),
        keeps_cordon(json!({}), autoscaler, false),
        keeps_cordon(finalizer, json!({}), true),
    );
}

#[tokio::test]
async fn a_persons_label_stops_no_pod_and_outlasts_a_drain() {
    let rig = Rig::with_node(|node| node.label(DRAINING, "mine")).await;
    rig.node.run([rig.node.pod("web")]).await;
    let agent = rig.agent(NO_ACK).await;
    rig.settle().await;
    assert!(!rig.was_asked("web"));
    assert_eq!(code(&agent, "/lb").await, 503);

    let event = rig.preempt(600);
    rig.ends_clean().await;
    rig.imds.remove(&event.id);
    let node = rig.restored().await;
    assert_eq!(marks::label(&node), Some("mine"));
    assert!(!marks::is_cordoned(&node));
}

#[tokio::test]
async fn a_cancelled_event_stops_the_drain_and_spares_the_later_phases() {
    let rig = Rig::new().await;
    let low = rig.node.pod("low").grace(300).needs(AGES);
    rig.node
        .run([low, rig.node.pod("high").priority(1000)])
        .await;
    let agent = rig.agent(NO_ACK).await;
    let event = rig.announce("Reboot", 600);
    rig.asked("low").await;
    rig.notice().await;
    rig.imds.remove(&event.id);
    assert!(marks::is_unmarked(&rig.restored().await));
    rig.finish("low").await;
    rig.settle().await;
    assert!(!rig.was_asked("high"));
    let cancelled = r#"drains_total{reason="reboot",outcome="cancelled"}"#;
    assert_eq!(metric(&agent, cancelled).await, 1.0);
}

#[tokio::test]
async fn an_unreadable_notice_is_reported_and_stops_no_drain() {
    let rig = Rig::with_node(|node| node.annotation("lastcall/notice", "{torn")).await;
    rig.node.run([rig.node.pod("web")]).await;
    let agent = rig.agent(NO_ACK).await;
    agent.wait_for_log("lastcall restore", SOON).await;
    rig.preempt(600);
    rig.ended("web").await;
    agent.wait_for_log("marked the node", SOON).await;
    rig.ends_clean().await;
}

#[tokio::test]
async fn a_node_that_registers_again_during_a_drain_is_marked_again() {
    let rig = Rig::new().await;
    let _agent = rig.agent(NO_ACK).await;
    rig.preempt(600);
    rig.ends_clean().await;
    rig.cluster.delete(&rig.node.path()).await;
    let node = lab::objects::Node::new(&rig.node.name).vm(&rig.node.vm);
    rig.cluster.create(node).await;
    until("the mark", secs(60), async || {
        marks::is_cordoned(&rig.node.get().await)
    })
    .await;
}
