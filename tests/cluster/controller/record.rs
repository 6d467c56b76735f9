//! Mode `none`: triggers, expiry, the Lease, and the record across changes of leader.

use std::time::Instant;

use lab::objects::Node;
use lab::{Signal, stays};

use super::*;

#[tokio::test]
async fn every_notice_is_acked_and_recorded_once_whoever_leads() {
    let rig = Rig::start().await;
    for name in ["a", "b", "c", "host-1", "host-2"] {
        rig.cluster.create(Node::new(name)).await;
    }
    let inbox = Inbox::start(1);
    let dead = "http://127.0.0.1:1/secret-path";
    let config = json!({"webhooks": [{"url": dead, "format": "slack"}, {"url": inbox.url()}]});
    let start = async |name: &str, host: &str| {
        rig.controller(name, &config)
            .env("NODE_NAME", host)
            .start()
            .await
    };
    let one = start("one", "host-1").await;
    rig.wait_leader("one").await;
    let two = start("two", "host-2").await;

    triggers(&rig).await;
    preempt_scheduled(&rig).await;
    assert_eq!(metric(&one, "leader").await, 1.0);
    assert_eq!(metric(&two, "acks_total{result=\"skipped\"}").await, 0.0);

    // The leader's own node is marked.
    rig.set_notice("host-1", notice("own")).await;
    rig.wait_leader("two").await;
    rig.ack("host-1", "own").await;
    rig.set_notice("host-1", Value::Null).await;
    assert_eq!(inbox.wait("own", "end").await["cutoff"], "notice-removed");

    // The leader is killed, and a Node is deleted in mid-drain while nobody leads.
    let items = json!([
        {"name": "ns/done", "by": "request", "ending": "clean"},
        {"name": "ns/slow", "by": "request"},
    ]);
    rig.set_notice(
        "a",
        with(notice("cut"), json!({"progress": {"items": items}})),
    )
    .await;
    rig.ack("a", "cut").await;
    wait_in_ledger(&rig, "a/cut").await;
    let killed = Instant::now();
    two.kill();
    rig.cluster.delete("/api/v1/nodes/a").await;
    rig.wait_leader("one").await;
    println!("a crashed leader was replaced in {:?}", killed.elapsed());
    let end = inbox.wait("cut", "end").await;
    assert_eq!(
        (&end["outcome"], &end["cutoff"]),
        (&json!("unknown"), &json!("node-deleted"))
    );
    assert_eq!(end["ack"]["result"], "skipped");
    assert_eq!(end["items"][0]["verdict"], "clean");
    assert_eq!(end["items"][1]["verdict"], "unknown, last seen stopping");
    let line = one.wait_for_log("the Node was deleted first", SOON).await;
    let line: Value = serde_json::from_str(&line.text).unwrap();
    assert_eq!(
        line["record"].as_str().unwrap().parse::<Value>().unwrap(),
        end
    );

    // The leader is asked to stop.
    let three = start("three", "host-2").await;
    rig.set_notice("b", notice("whole")).await;
    inbox.wait("whole", "start").await;
    let asked = Instant::now();
    one.signal(Signal::TERM);
    rig.wait_leader("three").await;
    println!("a handover took {:?}", asked.elapsed());
    assert!(asked.elapsed() < secs(4), "the Lease was left to expire");
    assert!(one.wait(SOON).await.success());
    rig.set_notice(
        "b",
        with(notice("whole"), json!({"progress": {"outcome": "clean"}})),
    )
    .await;
    assert_eq!(inbox.wait("whole", "end").await["outcome"], "clean");

    // No replica at all sees this Node go.
    rig.set_notice("c", notice("unseen")).await;
    inbox.wait("unseen", "start").await;
    wait_in_ledger(&rig, "c/unseen").await;
    three.kill();
    rig.cluster.delete("/api/v1/nodes/c").await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    let three = rig
        .without_config("three")
        .env("LASTCALL_CONFIG", file.path());
    let three = three.start().await;
    assert_eq!(inbox.wait("unseen", "end").await["cutoff"], "node-deleted");

    // The file changes, first for the worse.
    std::fs::write(&file, "loadBalancer: {mode: sideways}").unwrap();
    three
        .wait_for_log("the last good settings stay", SOON)
        .await;
    let taints = json!({"loadBalancer": {"downOnTaints": ["example.com/going"]}});
    std::fs::write(&file, with(config.clone(), taints).to_string()).unwrap();
    let taint = json!({"key": "example.com/going", "effect": "NoSchedule"});
    rig.patch("host-1", json!({"spec": {"taints": [taint]}}))
        .await;
    rig.ack("host-1", "manual").await;

    for id in ["own", "cut", "whole", "unseen"] {
        let stages: Vec<_> = inbox
            .about(id)
            .iter()
            .map(|body| body["stage"].clone())
            .filter(|stage| stage != "impact")
            .collect();
        assert_eq!(stages, ["start", "end"], "{id}");
    }
    assert!(one.output().contains("webhooks[0] was dropped"));
    assert!(!one.output().contains("secret-path"));
}

async fn wait_in_ledger(rig: &Rig, key: &str) {
    lab::until("the Lease to list the notice", SOON, async || {
        rig.cluster.get(LEASE).await.to_string().contains(key)
    })
    .await;
}

async fn triggers(rig: &Rig) {
    let garbage = json!({"lastcall/notice": "{", "lastcall/ack": "["});
    let labels = json!({marks::DRAINING: "by-hand"});
    rig.patch(
        "a",
        json!({"metadata": {"labels": labels, "annotations": garbage}}),
    )
    .await;
    lab::until("the unreadable ack to be replaced", SOON, async || {
        rig.node("a").await["metadata"]["annotations"]["lastcall/ack"] != "["
    })
    .await;
    assert_eq!(rig.ack("a", "manual").await["result"], "skipped");
    rig.set_notice("a", Value::Null).await;
    rig.wait_unmarked("a").await;

    let taint = json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"});
    rig.patch("a", json!({"spec": {"taints": [taint]}})).await;
    rig.ack("a", "manual").await;
    rig.patch("a", json!({"spec": {"taints": null}})).await;
    rig.wait_unmarked("a").await;

    let rehearsal =
        json!({"source": "rehearsal", "expires": in_seconds(2), "added": {"cordon": true}});
    rig.patch("a", json!({"spec": {"unschedulable": true}}))
        .await;
    rig.set_notice("a", with(notice("expiring"), rehearsal))
        .await;
    rig.wait_unmarked("a").await;
}

async fn preempt_scheduled(rig: &Rig) {
    let event = async |node: &str, age: i64, message: &str| {
        rig.cluster
            .create(json!({
                "apiVersion": "v1", "kind": "Event",
                "metadata": {"generateName": "npd-", "namespace": "default"},
                "involvedObject": {"kind": "Node", "name": node, "uid": node},
                "type": "Warning", "reason": "PreemptScheduled", "message": message,
                "lastTimestamp": format!("{:.0}", in_seconds(-age)),
            }))
            .await;
    };
    let deadline = in_seconds(25);
    let real = format!(
        "Preempt Scheduled: {}.",
        deadline.strftime("%a, %d %b %Y %T GMT")
    );
    event("a", 0, "IMDS query failed, exit code: 28").await;
    event("a", 600, &real).await;
    event("c", 0, &real).await;
    let node = eventually("a notice from the Event", SOON, async || {
        Some(rig.node("c").await).filter(marks::is_acked)
    })
    .await;
    let written = marks::notice(&node);
    assert_eq!(written["source"], "node-event");
    assert_eq!(written["deadline"], format!("{deadline:.0}"));
    assert!(written["expires"].is_string() && !marks::is_cordoned(&node));
    assert_eq!(marks::label(&node), Some("spot-eviction"));
    stays(
        "a failed query and an old Event mark nothing",
        lab::millis(300),
        async || marks::is_unmarked(&rig.node("a").await),
    )
    .await;
}
