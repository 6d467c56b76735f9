//! An agent that finds another's notice: after SIGKILL, or after a boot.

use lab::imds::{Endpoint, Event, Fault};
use lab::{marks, secs};
use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn killed_in_each_phase_it_resumes_with_the_same_id_deadline_and_order() {
    let rig = Rig::new().await;
    let pod = |name| rig.node.pod(name).grace(200).needs(AGES);
    let last = pod("critical").priority_class("system-cluster-critical");
    rig.node
        .run([pod("normal"), pod("high").priority(1000), last])
        .await;
    let mut agent = rig.agent("").await;
    let event = rig.preempt(900);
    let first = rig.notice().await;
    let mut finished = event.at;
    for pod in ["normal", "high", "critical"] {
        assert!(rig.asked(pod).await.asked >= finished, "{pod}");
        agent.kill();
        // So the notice is read first, while every phase still looks empty.
        rig.proxy.fail("GET", "/pods?", 503, 1);
        agent = rig.agent("").await;
        agent.wait_for_log("resuming the drain", SOON).await;
        rig.imds.wait_polls(1).await;
        finished = rig.finish(pod).await;
    }
    agent.kill();
    rig.ack("down").await;
    agent = rig.agent("").await;
    let progress = rig.ends_clean().await;
    assert_eq!(progress["items"].as_array().unwrap().len(), 3, "{progress}");
    let notice = rig.notice().await;
    assert_eq!(notice["id"], first["id"]);
    assert_eq!(notice["deadline"], first["deadline"]);
    assert_eq!(rig.sent("DELETE", "").len(), 0);

    agent.kill();
    rig.imds.remove(&event.id);
    let _agent = rig.agent("").await;
    let node = rig.restored().await;
    assert!(!marks::is_cordoned(&node) && marks::label(&node).is_none());
}

#[tokio::test]
async fn it_resumes_from_the_notice_alone_while_imds_is_down() {
    let rig = Rig::new().await;
    let low = rig.node.pod("low").grace(300).needs(AGES);
    rig.node
        .run([low, rig.node.pod("high").priority(1000)])
        .await;
    let agent = rig.agent(NO_ACK).await;
    rig.preempt(600);
    rig.notice().await;
    rig.asked("low").await;
    agent.kill();
    for endpoint in [Endpoint::Events, Endpoint::Instance] {
        rig.imds.fail(endpoint, Fault::Close, usize::MAX);
    }
    rig.finish("low").await;
    let _agent = rig.agent(NO_ACK).await;
    rig.ended("high").await;
    rig.ends_clean().await;
}

#[tokio::test]
async fn a_slow_api_server_does_not_make_a_restarted_agent_begin_a_second_drain() {
    let rig = Rig::new().await;
    rig.node
        .run([rig.node.pod("web").grace(300).needs(AGES)])
        .await;
    let agent = rig.agent("").await;
    rig.preempt(600);
    rig.ack("down").await;
    let id = rig.notice().await["id"].take();
    agent.kill();
    rig.proxy.set_latency(secs(2));
    let _agent = rig.agent("").await;
    rig.proxy.heal();
    rig.finish("web").await;
    rig.ends_clean().await;
    assert_eq!(rig.notice().await["id"], id);
}

#[tokio::test]
async fn killed_during_a_shutdown_it_carries_on_with_no_lock_and_restores_nothing() {
    let rig = Rig::new().await;
    let low = rig.node.pod("low").grace(60).needs(AGES);
    rig.node
        .run([low, rig.node.pod("high").priority(1000)])
        .await;
    let agent = rig.agent(NO_ACK).await;
    rig.logind.begin_shutdown().await;
    let first = rig.notice().await;
    agent.kill();
    rig.logind.wait_released(SOON).await;
    let _agent = rig.command(NO_ACK).start().await;
    rig.finish("low").await;
    rig.ends_clean().await;
    rig.settle().await;
    let notice = rig.notice().await;
    assert_eq!(notice["id"], first["id"]);
    assert_eq!(notice["deadline"], first["deadline"]);
}

#[tokio::test]
async fn after_a_boot_the_marks_stay_until_a_good_reply_lacks_the_event_and_nothing_is_stopped() {
    let rig = Rig::new().await;
    let agent = rig.agent(NO_ACK).await;
    let scheduled = rig.announce("Reboot", 600);
    rig.ends_clean().await;
    agent.kill();
    rig.imds.remove(&scheduled.id);
    let started = Event::started("Reboot").set(json!({"EventId": scheduled.id}));
    rig.imds.announce(started);
    rig.node.run([rig.node.pod("new")]).await;

    rig.imds.fail(Endpoint::Events, Fault::Status(410), 3);
    let agent = rig.command_after_boot(secs(40), NO_ACK).start().await;
    agent.wait_for_log("this boot is its result", SOON).await;
    rig.settle().await;
    assert!(marks::is_cordoned(&rig.node.get().await));
    rig.imds.remove(&scheduled.id);
    rig.restored().await;
    rig.assert_untouched().await;
}

#[tokio::test]
async fn after_a_boot_with_imds_unreachable_a_bounded_wait_stands_in_for_the_reply() {
    let rig = Rig::new().await;
    let agent = rig.agent(NO_ACK).await;
    rig.preempt(600);
    rig.ends_clean().await;
    agent.kill();
    rig.imds.fail(Endpoint::Events, Fault::Close, usize::MAX);
    let booted = std::time::Instant::now();
    let agent = rig.command_after_boot(secs(40), NO_ACK).start().await;
    let restored = agent.wait_for_log("restored the node", secs(240)).await;
    // The first reply may take two minutes.
    assert!(restored.at >= booted + secs(120));
    rig.assert_untouched().await;
}

#[tokio::test]
async fn a_notice_from_the_controller_is_taken_over_with_its_id_and_its_label() {
    let rig = Rig::with_node(|node| node.label(marks::DRAINING, "spot-eviction")).await;
    let later = jiff::Timestamp::now() + secs(600);
    let notice = json!({
        "v": 1, "id": "early", "source": "node-event", "reason": "spot-eviction",
        "deadline": later, "expires": later, "added": {"labels": {marks::DRAINING: "spot-eviction"}},
    });
    rig.annotate("lastcall/notice", notice).await;
    rig.ack("down").await;
    let _agent = rig.agent("").await;
    let event = rig.preempt(600);
    rig.ends_clean().await;
    let notice = rig.notice().await;
    assert_eq!([&notice["id"], &notice["source"]], ["early", "imds"]);
    assert!(notice["expires"].is_null());
    rig.imds.remove(&event.id);
    assert_eq!(marks::label(&rig.restored().await), None);
}
