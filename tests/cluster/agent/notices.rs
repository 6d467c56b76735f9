//! Which Scheduled Events start a drain, and by what deadline.

use lab::imds::{Endpoint, Event, Fault};
use lab::{eventually, marks, secs, until};
use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn only_a_known_event_that_names_this_vm_in_full_starts_a_drain() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    let nowhere = "http://127.0.0.1:1";
    let command = rig.command(NO_ACK).env("HTTP_PROXY", nowhere);
    let agent = command.env("http_proxy", nowhere).start().await;
    let vm = &rig.node.vm;
    let preempt = || Event::new("Preempt", secs(120));
    for event in [
        preempt().resources(&[&format!("{vm}0"), &vm[..vm.len() - 1], &rig.node.name]),
        preempt().set(json!({"EventStatus": "Advisory"})),
        preempt().set(json!({"EventId": 7, "Resources": {"a": []}})),
        Event::new("Meteor", secs(120)),
    ] {
        rig.imds.announce(event);
    }
    rig.settle().await;
    rig.assert_untouched().await;
    assert_eq!(lines_with(&agent, "does not know it"), 2);
    let unknown = r#"events_total{reason="unknown",status="scheduled"}"#;
    assert_eq!(metric(&agent, unknown).await, 1.0);

    let ours = rig
        .imds
        .announce(preempt().resources(&["other", &vm.to_uppercase()]));
    rig.ends_clean().await;
    assert_eq!(rig.notice().await["eventIds"], json!([ours.id]));
    assert!(rig.imds.requests().iter().all(|r| r.status != 400));
}

#[tokio::test]
async fn a_node_with_no_provider_id_drains_under_the_name_from_instance_metadata() {
    let rig = Rig::with_node(|node| node.set(json!({"spec": {"providerID": null}}))).await;
    rig.node.run([rig.node.pod("web")]).await;
    let _agent = rig.agent(NO_ACK).await;
    rig.preempt(120);
    rig.ended("web").await;
    rig.ends_clean().await;
}

#[tokio::test]
async fn without_instance_metadata_the_name_comes_from_the_provider_id() {
    let rig = Rig::new().await;
    rig.imds.fail(Endpoint::Instance, Fault::Hang, usize::MAX);
    rig.node.run([rig.node.pod("web")]).await;
    let _agent = rig.agent(NO_ACK).await;
    rig.preempt(120);
    rig.ended("web").await;
}

#[tokio::test]
async fn a_bad_reply_is_no_news_and_never_the_end_of_an_event() {
    let rig = Rig::new().await;
    let agent = rig.agent(NO_ACK).await;
    let event = rig.preempt(120);
    rig.ends_clean().await;
    let bodies = ["", "{}", r#"{"Events": null}"#, r#"{"Events": [7]}"#];
    let bodies = bodies.map(|body| Fault::Body(body.into()));
    let others = [Fault::Status(500), Fault::Close, Fault::Garbage];
    for fault in bodies.into_iter().chain(others) {
        rig.imds.fail(Endpoint::Events, fault, 1);
    }
    rig.imds.fail(Endpoint::Events, Fault::Hang, usize::MAX);
    rig.imds.remove(&event.id);
    rig.imds.wait_polls(9).await;
    assert!(marks::is_cordoned(&rig.node.get().await));
    assert_eq!(lines_with(&agent, "restored"), 0);

    rig.imds.heal();
    assert!(marks::is_unmarked(&rig.restored().await));
}

#[tokio::test]
async fn a_reply_that_is_slow_delays_no_later_poll_and_cancels_no_later_event() {
    let rig = Rig::new().await;
    rig.imds.fail(Endpoint::Events, Fault::Delay(secs(6)), 1);
    let agent = rig.agent(NO_ACK).await;
    rig.imds.wait_polls(1).await;
    rig.preempt(120);
    let id = rig.notice().await["id"].take();
    rig.imds.wait_polls(7).await;
    assert_eq!(rig.notice().await["id"], id);
    assert_eq!(lines_with(&agent, "is gone"), 0);
}

#[tokio::test]
async fn after_70_s_of_errors_it_has_said_little_and_acts_on_the_first_good_poll() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    for (status, times) in [(410, 70), (429, 1), (500, 1)] {
        rig.imds
            .fail(Endpoint::Events, Fault::Status(status), times);
    }
    rig.imds.fail(Endpoint::Events, Fault::Delay(secs(3)), 1);
    let agent = rig.agent(NO_ACK).await;
    let status = status_where(&agent, "a fault", |s| s["faults"]["imds"].is_string()).await;
    assert_eq!(status["degraded"], true);
    assert_has(&status["faults"].to_string(), "410");
    assert_eq!(code(&agent, "/readyz").await, 200);
    until("the errors to pass", secs(180), async || {
        rig.imds.polls() >= 73
    })
    .await;
    assert!(lines_with(&agent, "Scheduled Events") <= 4);

    // Exactly one reply lists the event.
    let listing = json!({"Events": [{
        "EventId": "A", "EventType": "Preempt", "EventStatus": "Started", "Resources": [rig.node.vm],
    }]});
    rig.imds
        .fail(Endpoint::Events, Fault::Body(listing.to_string()), 1);
    rig.imds
        .fail(Endpoint::Events, Fault::Status(500), usize::MAX);
    rig.ended("web").await;
}

#[tokio::test]
async fn the_deadline_is_measured_against_azures_clock() {
    let check = async |skew| {
        let rig = Rig::new().await;
        rig.node.run([rig.node.pod("web").grace(7200)]).await;
        rig.imds.skew_clock(skew);
        let _agent = rig.agent(NO_ACK).await;
        rig.preempt(120);
        let grace = rig.asked("web").await.grace;
        assert!((90..=119).contains(&grace), "{grace} s at a skew of {skew}");
    };
    tokio::join!(check(3600), check(-3600));
}

#[tokio::test]
async fn a_distant_event_is_only_reported_until_its_lead() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    let agent = rig
        .agent(&format!("{NO_ACK}events: {{reboot: {{lead: 60s}}}}"))
        .await;
    rig.announce("Redeploy", 7 * 86_400);
    agent.wait_for_log("the drain starts in 6d23h", SOON).await;
    rig.settle().await;
    rig.assert_untouched().await;
    let listed = metric(&agent, r#"events_listed{reason="redeploy"}"#).await;
    assert_eq!(listed, 1.0);

    let reboot = rig.announce("Reboot", 66);
    assert!(rig.asked("web").await.asked >= reboot.deadline - secs(61));
    assert_eq!(rig.notice().await["reason"], "reboot");
}

#[tokio::test]
async fn a_started_freeze_starts_nothing_and_a_started_preempt_stops_everything_at_once() {
    let rig = Rig::new().await;
    let pod = |name, priority| rig.node.pod(name).priority(priority).needs(secs(4));
    rig.node.run([pod("low", 0), pod("high", 1000)]).await;
    let agent = rig.agent("ack: {holdPods: all}").await;
    rig.imds.announce(Event::started("Freeze"));
    rig.settle().await;
    rig.assert_untouched().await;

    rig.imds.announce(Event::started("Preempt"));
    let (low, high) = (rig.ended("low").await, rig.ended("high").await);
    assert!(high.asked < low.ended.unwrap());
    assert_eq!((low.grace, high.grace), (5, 5));
    assert_eq!(lines_with(&agent, "ERROR"), 0);
}

#[tokio::test]
async fn a_freeze_that_stays_listed_is_counted_and_told_once_per_change() {
    let rig = Rig::new().await;
    let agent = rig.agent(NO_ACK).await;
    rig.announce("Freeze", 8);
    agent.wait_for_log("Freeze Started", SOON).await;
    rig.imds.wait_polls(5).await;
    for status in ["scheduled", "started"] {
        let series = format!(r#"events_total{{reason="freeze",status="{status}"}}"#);
        assert_eq!(metric(&agent, &series).await, 1.0);
    }
    assert_eq!(lines_with(&agent, "Freeze S"), 2);
    let told = eventually("two Events", SOON, async || {
        let mut events = rig.sent("POST", "/events");
        events.retain(|event| event.body["reason"] == "ScheduledEvent");
        (events.len() >= 2).then_some(events.len())
    });
    assert_eq!(told.await, 2);
}

#[tokio::test]
async fn a_started_reboot_has_already_happened_only_if_the_boot_is_fresh() {
    let drains_at = async |uptime| {
        let rig = Rig::new().await;
        rig.imds.announce(Event::started("Reboot"));
        let agent = rig.command_after_boot(uptime, NO_ACK).start().await;
        agent.wait_for_log("Reboot Started", SOON).await;
        rig.settle().await;
        lines_with(&agent, "draining: reboot")
    };
    let drains = tokio::join!(drains_at(secs(40)), drains_at(secs(86_400)));
    assert_eq!(drains, (0, 1));
}

#[tokio::test]
async fn a_tighter_notice_replans_what_is_not_yet_sent_and_keeps_the_id_and_the_ack() {
    let rig = Rig::new().await;
    let pod = |name| rig.node.pod(name).grace(600).needs(AGES);
    rig.node.run([pod("low"), pod("high").priority(1000)]).await;
    let _agent = rig.agent("").await;
    rig.announce("Terminate", 800);
    assert_eq!(rig.asked("low").await.grace, 600);
    rig.ack("down").await;
    let first = rig.notice().await;
    assert!(!rig.was_asked("high"));

    rig.preempt(9);
    assert!(rig.asked("high").await.grace <= 8);
    let second = rig.notice_where("the Preempt", |n| n["reason"] == "spot-eviction");
    let second = second.await;
    assert_eq!(second["id"], first["id"]);
    assert_eq!(second["progress"]["ack"], "down");
    assert_eq!(marks::label(&rig.node.get().await), Some("spot-eviction"));
    for request in rig.sent("*", "/pods/low") {
        assert_eq!(request.body["deleteOptions"]["gracePeriodSeconds"], 600);
    }
}

#[tokio::test]
async fn after_a_drained_freeze_has_gone_the_node_is_restored_and_a_preempt_is_handled() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("first")]).await;
    let config = format!("{NO_ACK}events: {{freeze: {{action: drain}}}}");
    let _agent = rig.agent(&config).await;
    let freeze = rig.announce("Freeze", 120);
    rig.ends_clean().await;
    let first = rig.notice().await;
    rig.imds.remove(&freeze.id);
    assert!(marks::is_unmarked(&rig.restored().await));

    rig.node.run([rig.node.pod("second")]).await;
    rig.preempt(120);
    rig.ended("second").await;
    let progress = rig.ends_clean().await;
    assert_eq!(progress["items"].as_array().unwrap().len(), 1);
    assert_ne!(rig.notice().await["id"], first["id"]);
}

#[tokio::test]
async fn the_name_from_the_provider_id_outlasts_the_node() {
    let rig = Rig::new().await;
    rig.imds.fail(Endpoint::Instance, Fault::Hang, usize::MAX);
    let agent = rig.agent(NO_ACK).await;
    rig.cluster.delete(&rig.node.path()).await;
    agent.wait_for_log("has been deleted", SOON).await;
    rig.preempt(120);
    agent.wait_for_log("draining: spot-eviction", SOON).await;
}
