//! A drain shares one connection to the API server, and outlives it.

use lab::lastcall::Running;
use lab::relay::Entry;
use lab::{ApiProxy, Relay, marks, secs, until};

use super::rig::*;

/// A rig whose agent reaches the real API server through a relay, with `pods` to stop.
async fn behind_a_relay(pods: usize) -> (Rig, Relay, Running) {
    let rig = Rig::new().await;
    let pod = |n| rig.node.pod(&format!("web-{n}")).grace(10);
    rig.node.run((0..pods).map(pod)).await;
    let relay = Relay::start(rig.cluster, Entry::Direct);
    let kubeconfig = relay.kubeconfig_for_token(&rig.token);
    let agent = rig.command(NO_ACK).kubeconfig(kubeconfig).start().await;
    rig.logind.wait_held(SOON).await;
    (rig, relay, agent)
}

/// A pod that was deleted instead would have skipped its PodDisruptionBudget.
async fn assert_all_evicted(rig: &Rig, pods: usize) {
    let progress = rig.ends_clean().await;
    for n in 0..pods {
        let name = format!("web-{n}");
        assert_eq!(rig.ended(&name).await.exit_code, Some(0));
        assert_eq!(item(&progress, &name)["by"], "request");
    }
    assert!(marks::is_cordoned(&rig.node.get().await));
}

#[tokio::test]
async fn a_drain_takes_no_connection_for_each_request() {
    let (rig, relay, _agent) = behind_a_relay(30).await;
    rig.preempt(600);
    assert_all_evicted(&rig, 30).await;
    assert!(relay.connections() <= 4, "{}", relay.connections());
}

#[tokio::test]
async fn a_connection_that_died_in_silence_costs_a_preemption_no_pod() {
    let check = async |spoil: fn(&Relay)| {
        let (rig, relay, _agent) = behind_a_relay(5).await;
        spoil(&relay);
        rig.preempt(30);
        assert_all_evicted(&rig, 5).await;
    };
    tokio::join!(
        check(Relay::silence_connections),
        check(Relay::silence_next_connection_too),
    );
}

#[tokio::test]
async fn a_connection_that_dies_between_two_phases_hides_no_exit() {
    let (rig, relay, _agent) = behind_a_relay(0).await;
    let low = rig.node.pod("low").grace(600).needs(AGES);
    rig.node
        .run([low, rig.node.pod("high").priority(1000)])
        .await;
    rig.preempt(900);
    rig.asked("low").await;
    relay.silence_connections();
    let finished = rig.finish("low").await;
    assert!(rig.ended("high").await.asked >= finished);
    rig.ends_clean().await;
}

#[tokio::test]
async fn an_idle_agent_replaces_a_dead_connection_before_any_notice() {
    let (_rig, relay, _agent) = behind_a_relay(0).await;
    let before = relay.connections();
    relay.silence_connections();
    until("a new connection", SOON, async || {
        relay.connections() > before
    })
    .await;
}

#[tokio::test]
async fn a_slow_link_is_not_taken_for_a_dead_one() {
    let (rig, relay, agent) = behind_a_relay(5).await;
    // Every pong is late, and a new connection takes longer still.
    let before = relay.connections();
    relay.set_latency(secs(1));
    rig.preempt(600);
    assert_all_evicted(&rig, 5).await;
    assert!(relay.connections() > before, "no pong was overdue");
    assert_eq!(lines_with(&agent, "cannot write the Node"), 0);
    assert_eq!(lines_with(&agent, "cannot evict"), 0);
}

#[tokio::test]
async fn an_endpoint_that_speaks_only_http_1_1_still_gets_its_drain() {
    let mut rig = Rig::new().await;
    rig.proxy = ApiProxy::speaking(rig.cluster, &["http/1.1"]);
    rig.node
        .run([rig.node.pod("web-0"), rig.node.pod("web-1")])
        .await;
    let _agent = rig.agent(NO_ACK).await;
    rig.preempt(600);
    assert_all_evicted(&rig, 2).await;
}
