//! `--simulate-preemption`, `--dry-run` and rehearsals.

use lab::lastcall::Running;
use lab::{Signal, marks, millis, secs};
use serde_json::json;

use super::rig::*;

fn simulate(rig: &Rig, notice: &str, config: &str) -> Running {
    let flag = format!("--simulate-preemption={notice}");
    rig.command(config).args(&[&flag]).spawn()
}

#[tokio::test]
async fn a_simulation_drains_in_order_reports_and_restores_with_neither_imds_nor_a_lock() {
    let rig = Rig::new().await;
    let web = rig.node.pod("web").grace(17).needs(millis(500));
    rig.node.run([web, rig.node.pod("db").priority(1000)]).await;
    let phases = "phases: [{name: a, minPriority: 0, commands: [{run: [/bin/false]}]}, {name: b, minPriority: 1}]";
    let simulation = simulate(&rig, "10m", &format!("powerOff: true\n{phases}"));
    rig.ack("skipped").await;
    let report = simulation.succeed(SOON).await;
    assert!(rig.ended("web").await.ended.unwrap() <= rig.asked("db").await.asked);
    let row = report.lines().find(|line| line.contains("/web")).unwrap();
    let cells: Vec<_> = row.split_whitespace().collect();
    assert_eq!([cells[1], cells[3], cells[5]], ["a", "17s", "clean"]);
    assert_has(&report, "Ack: skipped");
    // So the command did not run: this may be a laptop.
    assert_has(&report, "Outcome: clean");
    let node = rig.node.get().await;
    assert!(!marks::is_cordoned(&node) && marks::notice(&node).is_null());
    assert_eq!(
        (rig.imds.requests().len(), rig.logind.locks().len()),
        (0, 0)
    );
}

#[tokio::test]
async fn every_event_of_a_full_node_arrives_before_a_distant_simulation_exits() {
    let rig = Rig::new().await;
    let pods = (0..110).map(|n| rig.node.pod(&format!("web-{n}")));
    rig.node.run(pods).await;
    rig.proxy.set_latency(millis(100));
    simulate(&rig, "10m", NO_ACK).succeed(secs(60)).await;
    let sent = rig.sent("POST", "/events");
    let about_pods = sent.iter().filter(|request| {
        request.status == Some(201) && !request.uri.contains("/namespaces/default/")
    });
    assert_eq!(about_pods.count(), 110);
}

#[tokio::test]
async fn a_simulation_from_a_machine_with_a_wrong_clock_goes_by_the_clusters_time() {
    let rig = Rig::new().await;
    let ahead = jiff::SignedDuration::from_hours(1);
    rig.proxy.set_clock_ahead(ahead);
    let started = jiff::Timestamp::now() + ahead;
    let _simulation = simulate(&rig, "5m", "");
    let notice = rig.notice().await;
    let deadline: jiff::Timestamp = notice["deadline"].as_str().unwrap().parse().unwrap();
    let expected = started + secs(298)..jiff::Timestamp::now() + ahead + secs(305);
    assert!(
        expected.contains(&deadline),
        "{deadline} is not in {expected:?}"
    );
}

#[tokio::test]
async fn a_simulation_respects_budgets_and_exits_1() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web").grace(1)]).await;
    rig.node.budget("web", 1).await;
    let simulation = simulate(&rig, "10s", NO_ACK);
    assert_eq!(simulation.wait(SOON).await.code(), Some(1));
    assert_has(&simulation.stdout(), "disruption budget");
    rig.assert_untouched().await;
}

#[tokio::test]
async fn ctrl_c_or_a_closed_terminal_restores_the_node() {
    let rig = Rig::new().await;
    for signal in [Signal::INT, Signal::HUP] {
        let simulation = simulate(&rig, "10m", "");
        rig.notice().await;
        simulation.signal(signal);
        assert_eq!(simulation.wait(SOON).await.code(), Some(1));
        rig.assert_untouched().await;
    }
}

#[tokio::test]
async fn a_simulation_gives_way_to_a_real_notice_and_never_replaces_one() {
    let rig = Rig::new().await;
    let _agent = rig.agent("").await;
    let simulation = simulate(&rig, "10m", "");
    let made_up = rig.notice().await;
    rig.settle().await;
    assert_eq!(rig.notice().await["source"], "simulation");
    let event = rig.preempt(600);
    assert_eq!(simulation.wait(SOON).await.code(), Some(1));
    let real = rig.notice().await;
    assert_eq!(real["source"], "imds");
    assert_ne!(real["id"], made_up["id"]);

    let second = simulate(&rig, "10m", "");
    assert_eq!(second.wait(SOON).await.code(), Some(1));
    assert_has(&second.stderr(), "leaves it alone");
    assert_eq!(rig.notice().await["id"], real["id"]);
    rig.imds.remove(&event.id);
    assert!(marks::is_unmarked(&rig.restored().await));
}

#[tokio::test]
async fn the_agent_clears_what_a_killed_simulation_left_once_it_expires() {
    let rig = Rig::new().await;
    let _agent = rig.agent("").await;
    let simulation = simulate(&rig, "10m", "");
    rig.notice().await;
    simulation.kill();
    rig.settle().await;
    let mut notice = rig.notice().await;
    assert!(notice["expires"].as_str() > notice["deadline"].as_str());
    let brought_forward = std::time::Instant::now();
    notice["expires"] = json!(jiff::Timestamp::now() + secs(3));
    rig.annotate("lastcall/notice", notice).await;
    assert!(marks::is_unmarked(&rig.restored().await));
    assert!(brought_forward.elapsed() >= millis(2900));
}

#[tokio::test]
async fn a_rehearsal_respects_budgets_and_gives_way_to_a_real_notice() {
    let rig = Rig::new().await;
    let guarded = rig.node.pod("guarded").grace(600);
    rig.node.run([guarded, rig.node.pod("web")]).await;
    rig.node.budget("guarded", 1).await;
    let _agent = rig.agent(NO_ACK).await;
    let now = jiff::Timestamp::now();
    let notice = json!({
        "v": 1, "id": "rehearsed", "source": "rehearsal", "reason": "spot-eviction",
        "deadline": now + secs(10), "expires": now + secs(600),
    });
    rig.annotate("lastcall/notice", notice).await;
    rig.ends_unclean("not stopped").await;
    assert!(rig.was_asked("web") && !rig.was_asked("guarded"));

    rig.preempt(12);
    rig.asked("guarded").await;
    let real = rig.notice_where("the real notice", |n| n["source"] == "imds");
    let real = real.await;
    assert!(real["id"] != "rehearsed" && real["expires"].is_null());
}

#[tokio::test]
async fn a_dry_run_reports_real_and_made_up_notices_and_changes_nothing() {
    let rig = Rig::new().await;
    let web = rig.node.pod("web").owner("ReplicaSet", "web-hash");
    let web = web.label("pod-template-hash", "hash");
    let web = web.annotation("lastcall/phase", "lats");
    rig.node.run([web]).await;
    // A pod that names its own node is not replaced first, and `managedFields` say that this one does.
    let as_if_scheduled = json!({"metadata": {"managedFields": [{}]}});
    rig.cluster
        .patch(&rig.node.pod_path("web"), as_if_scheduled)
        .await;
    let dry = || rig.command(NO_ACK).args(&["--dry-run"]);
    let preview = dry().args(&["--simulate-preemption"]).spawn();
    let printed = preview.succeed(SOON).await;
    for part in [
        "/web  offered",
        "The controller decides",
        "\"lats\" is ignored",
    ] {
        assert_has(&printed, part);
    }

    // The event is there first, and the pods are slow to come.
    rig.announce("Terminate", 600);
    rig.proxy.set_latency(secs(2));
    let agent = dry().start().await;
    agent
        .wait_for_log("would drain now for terminate", SOON)
        .await;
    rig.settle().await;
    agent.signal(Signal::INT);
    assert_has(&agent.succeed(SOON).await, "/web");
    let requests = rig.sent("*", "");
    assert!(requests.iter().all(|request| request.method == "GET"));
    assert_eq!(
        (rig.imds.approvals().len(), rig.logind.locks().len()),
        (0, 0)
    );
}
