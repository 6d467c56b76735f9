//! When each pod is asked to stop, and with how much grace.

use lab::{millis, secs};
use serde_json::json;

use super::rig::*;

/// Three phases with these `time`s, for priorities 0, 100 and 1000.
fn timed(times: [u64; 3]) -> String {
    let phase = |name, priority, time| json!({"name": name, "minPriority": priority, "time": time});
    let phases = [
        phase("low", 0, times[0]),
        phase("middle", 100, times[1]),
        phase("high", 1000, times[2]),
    ];
    format!("{NO_ACK}phases: {}", json!(phases))
}

#[tokio::test]
async fn pods_stop_in_the_kubelets_buckets_and_each_phase_starts_when_the_last_has_ended() {
    let rig = Rig::new().await;
    let pod = |name| rig.node.pod(name).needs(millis(500));
    let pods = [
        pod("below").priority(-5),
        pod("plain"),
        pod("one").priority(1),
        pod("top").priority(1_000_000_000),
        pod("dns").priority_class("system-cluster-critical"),
    ];
    rig.node.run(pods).await;
    let _agent = rig.agent(NO_ACK).await;
    // The first share alone is 10 minutes, so an outcome shows that no phase waits its share out.
    rig.preempt(1800);
    let progress = rig.ends_clean().await;

    let phases = ["below", "plain", "one", "top", "dns"].map(|p| &item(&progress, p)["phase"]);
    assert_eq!(phases, ["normal", "normal", "high", "high", "critical"]);
    for (earlier, later) in [("below", "one"), ("plain", "top"), ("top", "dns")] {
        let (earlier, later) = (rig.ended(earlier).await, rig.ended(later).await);
        assert!(earlier.ended.unwrap() <= later.asked);
        assert_eq!(later.disruption.as_deref(), Some("EvictionByEvictionAPI"));
    }
}

#[tokio::test]
async fn a_selector_or_a_class_wins_over_priority() {
    let rig = Rig::new().await;
    let pod = |name| rig.node.pod(name).priority(7);
    let pods = [pod("chosen"), pod("rest"), pod("classy").priority(8)];
    rig.node.run(pods).await;
    let phases = "phases:
      - {name: first, selector: app=chosen}
      - {name: rest, minPriority: 0}
      - {name: last, priorityClasses: [priority-8]}";
    let _agent = rig.agent(&format!("{NO_ACK}{phases}")).await;
    rig.preempt(600);
    rig.ends_clean().await;
    let order: Vec<_> = rig
        .node
        .kubelet
        .stops()
        .into_iter()
        .map(|s| s.name)
        .collect();
    assert_eq!(order, ["chosen", "rest", "classy"]);
}

#[tokio::test]
async fn a_slow_pod_outlives_its_share_and_an_empty_phase_costs_nothing() {
    let rig = Rig::new().await;
    let pod = |name| rig.node.pod(name).grace(3600).needs(AGES);
    rig.node.run([pod("low"), pod("high").priority(1000)]).await;
    let _agent = rig.agent(&timed([1, 1000, 99])).await;
    // A hundredth of 600 s. If the empty phase counted, it would be half a second.
    let event = rig.preempt(602);
    let (low, high) = (rig.asked("low").await, rig.asked("high").await);
    assert!(high.asked >= event.at + millis(5500));
    assert!((570..=601).contains(&low.grace), "{}", low.grace);
    assert!((570..=595).contains(&high.grace), "{}", high.grace);
    assert_eq!(rig.asked("low").await.ended, None);
    assert_eq!(rig.sent("DELETE", "").len(), 0);
}

#[tokio::test]
async fn a_phase_runs_over_its_share_while_the_later_graces_still_fit() {
    let rig = Rig::new().await;
    let low = rig.node.pod("low").grace(100).needs(AGES);
    let high = rig.node.pod("high").priority(1000).grace(10);
    rig.node.run([low, high]).await;
    let _agent = rig.agent(&timed([1, 1, 39])).await;
    // An eviction that is merely slow does not count as refused, once it is accepted.
    rig.proxy.set_latency(millis(2500));
    // The share is 20 s.
    let event = rig.preempt(802);
    rig.asked("low").await;
    rig.proxy.heal();
    tokio::time::sleep_until((event.at + secs(25)).into()).await;
    let finished = rig.finish("low").await;
    let high = rig.asked("high").await;
    assert!(high.asked >= finished);
    assert_eq!(high.grace, 10);
}

#[tokio::test]
async fn every_phase_has_started_8_s_before_the_end() {
    let rig = Rig::new().await;
    let pod = |name| rig.node.pod(name).needs(AGES);
    rig.node.run([pod("low"), pod("high").priority(1000)]).await;
    let _agent = rig.agent(&timed([1000, 1, 1])).await;
    let event = rig.preempt(18);
    let high = rig.asked("high").await;
    assert!(high.asked >= event.deadline - secs(11));
    assert!((6..=8).contains(&high.grace), "{}", high.grace);
    rig.ends_unclean("/low").await;
}

#[tokio::test]
async fn grace_is_the_pods_own_cut_to_the_time_left_and_never_zero() {
    let rig = Rig::new().await;
    let pod = |name, grace| rig.node.pod(name).grace(grace).needs(AGES);
    let disk = pod("disk", 3600).claim("data", secs(0));
    let pods = [pod("zero", 0), pod("short", 3), pod("long", 3600), disk];
    rig.node.run(pods).await;
    let _agent = rig.agent(NO_ACK).await;
    rig.preempt(100);
    assert_eq!(rig.asked("zero").await.grace, 1);
    assert_eq!(rig.asked("short").await.grace, 3);
    let (long, disk) = (rig.asked("long").await, rig.asked("disk").await);
    assert!((70..=99).contains(&long.grace), "{}", long.grace);
    // The two requests may fall either side of a whole second.
    assert!((4..=6).contains(&(long.grace - disk.grace)), "{disk:?}");
}

#[tokio::test]
async fn the_requests_for_250_pods_do_not_wait_for_each_other() {
    let rig = Rig::new().await;
    let pods = (0..250).map(|n| {
        let pod = rig.node.pod(&format!("pod-{n}")).needs(AGES).grace(600);
        pod.owner("ReplicaSet", &format!("workload-{}", n % 50))
    });
    for pod in pods {
        rig.cluster.create(pod).await;
    }
    let _agent = rig.agent(NO_ACK).await;
    rig.proxy.set_latency(millis(100));
    rig.preempt(900);
    lab::until("250 stops", secs(120), async || {
        rig.node.kubelet.stops().len() == 250
    })
    .await;
    let sent = rig.sent("POST", "/eviction");
    let took = sent[249].at - sent[0].at;
    println!("250 evictions went out in {took:?}");
    // One after another, the latency alone would be 25 s.
    assert!(took < secs(15), "{took:?}");
}
