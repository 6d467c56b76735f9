//! Events that change while the node drains for them, or that overlap.

use lab::imds::Event;
use lab::{marks, secs};
use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn an_event_that_moves_away_drops_this_vm_or_becomes_ignored_returns_the_node() {
    let check = async |notice, fields| {
        let rig = Rig::new().await;
        let _agent = rig.agent(NO_ACK).await;
        let reboot = rig.announce("Reboot", 600);
        rig.ends_clean().await;
        rig.imds.change(&reboot.id, notice, fields);
        assert!(marks::is_unmarked(&rig.restored().await));

        rig.node.run([rig.node.pod("later")]).await;
        let due_again = json!({"EventType": "Reboot", "Resources": [rig.node.vm]});
        rig.imds.change(&reboot.id, Some(secs(600)), due_again);
        rig.ended("later").await;
    };
    tokio::join!(
        check(Some(secs(3 * 86_400)), json!({})),
        check(None, json!({"Resources": ["another-vm"]})),
        check(None, json!({"EventType": "Freeze"})),
    );
}

#[tokio::test]
async fn a_restore_by_hand_does_not_disarm_an_event_that_then_moves() {
    let rig = Rig::new().await;
    let _agent = rig.agent(NO_ACK).await;
    let reboot = rig.announce("Reboot", 600);
    rig.ends_clean().await;
    rig.restore_by_hand().await;
    rig.node.run([rig.node.pod("later")]).await;
    rig.settle().await;
    rig.assert_untouched().await;
    rig.imds.change(&reboot.id, Some(secs(60)), json!({}));
    rig.ended("later").await;
}

#[tokio::test]
async fn a_freeze_that_overlaps_a_redeploy_cuts_no_grace() {
    let rig = Rig::new().await;
    let touchy = rig.node.pod("touchy").label("latency", "low").grace(60);
    let first = rig.node.pod("first").grace(120).needs(AGES);
    let other = rig.node.pod("other").priority(1000).grace(120);
    rig.node.run([touchy.priority(1000), first, other]).await;
    let freeze = "events: {freeze: {action: drain, selector: latency=low}}";
    let _agent = rig.agent(&format!("{NO_ACK}{freeze}")).await;
    rig.announce("Redeploy", 600);
    rig.asked("first").await;
    rig.imds.announce(Event::new("Freeze", secs(2)));
    assert_eq!(rig.asked("touchy").await.grace, 60);
    let finished = rig.finish("first").await;
    let other = rig.asked("other").await;
    assert_eq!(other.grace, 120);
    assert!(other.asked >= finished);
}
