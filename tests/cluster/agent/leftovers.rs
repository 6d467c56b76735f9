//! Marks that outlive their notice. The Node's `managedFields` say whose they are.

use lab::marks::{self, DRAINING};
use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn the_cordon_goes_when_another_drainers_taint_is_withdrawn() {
    let rig = Rig::new().await;
    let _agent = rig.agent(NO_ACK).await;
    let reboot = rig.announce("Reboot", 600);
    rig.ends_clean().await;
    let kured = json!({"key": "weave.works/kured-node-reboot", "effect": "PreferNoSchedule"});
    rig.patch(json!({"spec": {"taints": [kured]}})).await;
    rig.imds.remove(&reboot.id);
    assert!(marks::is_cordoned(&rig.restored().await));
    rig.patch(json!({"spec": {"taints": null}})).await;
    rig.node_where("the cordon to go", marks::is_unmarked).await;
}

/// A drained node whose agent has been killed, whose event has gone, and whose notice was removed.
async fn without_its_notice(rig: &Rig) {
    let agent = rig.agent(&format!("{NO_ACK}taint: true")).await;
    let reboot = rig.announce("Reboot", 600);
    rig.ends_clean().await;
    agent.kill();
    rig.imds.remove(&reboot.id);
    rig.patch(json!({"metadata": {"annotations": {"lastcall/notice": null}}}))
        .await;
}

#[tokio::test]
async fn the_next_agent_removes_marks_whose_notice_was_removed_by_hand() {
    let rig = Rig::new().await;
    without_its_notice(&rig).await;
    let _agent = rig.agent(NO_ACK).await;
    let node = rig.node_where("the marks to go", marks::is_unmarked).await;
    assert!(node["spec"]["taints"].is_null(), "{node}");
}

#[tokio::test]
async fn restore_removes_them_too() {
    let rig = Rig::new().await;
    without_its_notice(&rig).await;
    assert_has(&rig.restore_by_hand().await, ": restored");
    assert!(marks::is_unmarked(&rig.node.get().await));
}

#[tokio::test]
async fn a_persons_own_label_and_cordon_stay() {
    let rig = Rig::new().await;
    let label = format!("{DRAINING}=reboot");
    rig.cluster
        .kubectl(&["label", "node", &rig.node.name, &label])
        .await;
    rig.cluster.kubectl(&["cordon", &rig.node.name]).await;
    without_its_notice(&rig).await;
    rig.restore_by_hand().await;
    let _agent = rig.agent(NO_ACK).await;
    rig.settle().await;
    let node = rig.node.get().await;
    assert!(
        marks::is_cordoned(&node) && marks::label(&node) == Some("reboot"),
        "{node}"
    );
}
