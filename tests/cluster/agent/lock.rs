//! logind's delay lock, and the bus that it comes over.

use lab::logind::BadSignal;
use lab::{marks, millis, secs, stays, until};
use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn the_lock_is_taken_before_anything_that_needs_the_network() {
    let rig = Rig::new().await;
    rig.proxy.go_silent();
    let agent = rig.command("").spawn();
    let lock = rig.logind.wait_held(SOON).await;
    assert_eq!([lock.what, lock.mode], ["shutdown", "delay"]);
    assert_eq!(lock.pid, agent.pid());
    assert_eq!(code(&agent, "/healthz").await, 200);
    assert_eq!(code(&agent, "/readyz").await, 503);
}

#[tokio::test]
async fn the_lock_waits_for_the_pods_which_all_leave_through_the_api() {
    let rig = Rig::new().await;
    let low = rig.node.pod("low").grace(600).needs(AGES);
    rig.node
        .run([low, rig.node.pod("high").priority(1000)])
        .await;
    let _agent = rig.agent("").await;
    rig.logind.begin_shutdown().await;
    rig.ack("down").await;
    // logind's limit is 120 s.
    assert!((90..=118).contains(&rig.asked("low").await.grace));
    let pod = rig.cluster.get(&rig.node.pod_path("low")).await;
    assert!(pod["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(marks::label(&rig.node.get().await), Some("shutdown"));
    rig.settle().await;
    rig.finish("low").await;
    let released = rig.logind.wait_released(SOON).await;
    assert!(released >= rig.ended("high").await.ended.unwrap());
    rig.ends_clean().await;
}

#[tokio::test]
async fn the_lock_waits_for_the_ack_of_this_drain_and_a_failed_one_ends_the_wait() {
    let stale = json!({"id": "an-earlier-drain", "result": "down"}).to_string();
    let rig = Rig::with_node(|node| node.annotation("lastcall/ack", &stale)).await;
    let _agent = rig.agent("").await;
    rig.logind.begin_shutdown().await;
    rig.notice().await;
    rig.settle().await;
    let acked = rig.ack("failed").await;
    assert!(rig.logind.wait_released(SOON).await >= acked);
    rig.ends_unclean("load balancer was not updated").await;
}

#[tokio::test]
async fn with_no_ack_the_lock_goes_at_the_end_by_the_limit_in_force_then() {
    let rig = Rig::new().await;
    let _agent = rig.agent("margin: 10s").await;
    rig.logind.set_limit(secs(20));
    let began = rig.logind.begin_shutdown().await;
    let held = rig.logind.wait_released(SOON).await - began;
    assert!(millis(9900) <= held && held < secs(20), "{held:?}");
    rig.ends_unclean("no ack came").await;
}

#[tokio::test]
async fn a_logind_that_is_slow_to_tell_its_limit_is_not_guessed_at() {
    let check = async |limit_was_read: bool| {
        let rig = Rig::new().await;
        if !limit_was_read {
            rig.logind.set_limit_latency(secs(2));
        }
        let agent = rig.agent("").await;
        if limit_was_read {
            status_where(&agent, "the limit", |s| s["shutdownLimitSeconds"] == 120.0).await;
            rig.logind.set_limit_latency(secs(2));
        }
        rig.logind.set_limit(secs(900));
        rig.logind.begin_shutdown().await;
        let long = |status: &serde_json::Value| status["secondsLeft"].as_f64() > Some(800.0);
        status_where(&agent, "the real deadline", long).await;
        assert_eq!(rig.logind.held(), 1);
        assert_eq!(lines_with(&agent, "draining: "), 1);
    };
    tokio::join!(check(false), check(true));
}

#[tokio::test]
async fn the_lock_waits_for_the_stopped_pods_volumes_and_for_no_others() {
    let rig = Rig::new().await;
    let db = rig.node.pod("db").claim("data", secs(5));
    let staying = rig.node.pod("logs").owner("DaemonSet", "logs");
    rig.node.run([db, staying.claim("spool", secs(0))]).await;
    let _agent = rig.agent(NO_ACK).await;
    rig.logind.begin_shutdown().await;
    let released = rig.logind.wait_released(SOON).await;
    assert!(released >= rig.ended("db").await.unmounted.expect("an unmount"));
    rig.ends_clean().await;
}

#[tokio::test]
async fn a_shutdown_after_a_finished_drain_is_not_held_up() {
    let rig = Rig::new().await;
    let _agent = rig.agent("").await;
    rig.preempt(600);
    rig.ack("down").await;
    rig.ends_clean().await;
    assert_eq!(rig.logind.held(), 1);
    rig.logind.begin_shutdown().await;
    rig.logind.wait_released(SOON).await;
}

#[tokio::test]
async fn a_cancelled_shutdown_restores_the_node_and_the_next_is_held_again() {
    let rig = Rig::new().await;
    let _agent = rig.agent("").await;
    for _ in 0..2 {
        rig.logind.begin_shutdown().await;
        let acked = rig.ack("down").await;
        assert!(rig.logind.wait_released(SOON).await >= acked);
        rig.logind.cancel_shutdown().await;
        assert!(!marks::is_cordoned(&rig.restored().await));
        rig.logind.wait_held(SOON).await;
    }
}

#[tokio::test]
async fn malformed_and_foreign_signals_are_ignored_and_the_next_real_one_is_honoured() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    let _agent = rig.agent(NO_ACK).await;
    for signal in [
        BadSignal::NoBody,
        BadSignal::WrongType,
        BadSignal::ForeignSender,
    ] {
        rig.logind.send_bad_signal(signal).await;
    }
    rig.settle().await;
    rig.assert_untouched().await;
    assert_eq!(rig.logind.held(), 1);
    rig.logind.begin_shutdown().await;
    rig.ended("web").await;
}

#[tokio::test]
async fn after_a_bus_restart_there_is_one_lock_an_idle_cpu_and_the_signal_is_heard() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    let agent = rig.agent(NO_ACK).await;
    let ticks = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", agent.pid())).unwrap();
        let times = stat.split(' ').skip(13).take(2);
        times
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    let before = ticks();
    rig.logind.stop_bus();
    stays("the lock", secs(3), async || rig.logind.held() == 1).await;
    rig.logind.restart_bus().await;
    until("one new lock", SOON, async || {
        rig.logind.locks().len() > 1 && rig.logind.held() == 1
    })
    .await;
    rig.settle().await;
    // In hundredths of a second, over five seconds or more.
    assert!(ticks() - before < 50, "{} ticks", ticks() - before);

    rig.logind.begin_shutdown().await;
    let released = rig.logind.wait_released(SOON).await;
    assert!(released >= rig.ended("web").await.ended.unwrap());
}

#[tokio::test]
async fn a_bus_restart_during_a_shutdown_neither_drops_the_lock_nor_ends_the_drain() {
    let rig = Rig::new().await;
    let _agent = rig.agent("").await;
    rig.logind.begin_shutdown().await;
    let first = rig.notice().await;
    rig.logind.restart_bus().await;
    rig.settle().await;
    let second = rig.notice().await;
    assert_eq!(second["id"], first["id"]);
    assert_eq!(second["deadline"], first["deadline"]);
    rig.logind.stop_bus();
    let acked = rig.ack("down").await;
    assert!(rig.logind.wait_released(SOON).await >= acked);
}

#[tokio::test]
async fn without_a_bus_it_says_what_is_missing_and_still_serves_imds() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    rig.logind.stop_bus();
    let agent = rig.command(NO_ACK).start().await;
    let line = agent.wait_for_log("system bus", SOON).await;
    assert_has(&line.text, "/run/dbus");
    assert_eq!(metric(&agent, "lock_held").await, 0.0);
    rig.preempt(600);
    rig.ends_clean().await;
    rig.logind.restart_bus().await;
    rig.logind.wait_held(SOON).await;
}

#[tokio::test]
async fn a_refused_lock_is_reported_and_asked_for_again() {
    let rig = Rig::new().await;
    rig.logind.deny_locks(true);
    let agent = rig.command("").start().await;
    agent.wait_for_log("run as root", SOON).await;
    rig.logind.deny_locks(false);
    status_where(&agent, "the lock", |status| status["lockHeld"] == true).await;
}

#[tokio::test]
async fn a_shutdown_that_is_cancelled_with_no_signal_is_noticed() {
    let rig = Rig::new().await;
    let _agent = rig.agent(NO_ACK).await;
    rig.logind.begin_shutdown().await;
    rig.ends_clean().await;
    rig.logind.wait_released(SOON).await;
    let cancelled = std::time::Instant::now();
    rig.logind.cancel_shutdown_silently();
    let lock = rig.logind.wait_held(secs(20)).await;
    println!(
        "the lock was taken again after {:.1?}",
        lock.taken - cancelled
    );
    assert!(lab::marks::is_unmarked(&rig.restored().await));
}
