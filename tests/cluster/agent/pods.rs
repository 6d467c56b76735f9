//! Which pods are stopped, and which are left alone.

use lab::objects::Pod;
use lab::{marks, secs, until};
use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn bare_and_empty_dir_pods_are_stopped_and_every_skip_has_a_reason() {
    let rig = Rig::new().await;
    let pod = |name| rig.node.pod(name);
    let scratch = json!({"spec": {"volumes": [{"name": "tmp", "emptyDir": {}}]}});
    let pods = [
        pod("bare"),
        pod("scratch").set(scratch),
        pod("ordinary").owner("ReplicaSet", "web"),
        pod("mirror").annotation("kubernetes.io/config.mirror", "hash"),
        pod("daemon").owner("DaemonSet", "logs"),
        pod("skipped").label("keep", "yes"),
        pod("finished"),
    ];
    rig.node.run(pods).await;
    let done = json!({"status": {"phase": "Succeeded"}});
    rig.cluster
        .patch(&(rig.node.pod_path("finished") + "/status"), done)
        .await;

    let command = rig.command(&format!("{NO_ACK}skip: keep=yes"));
    let simulation = command.args(&["--simulate-preemption=10m"]).spawn();
    let report = simulation.succeed(SOON).await;
    let mut stopped: Vec<_> = rig
        .node
        .kubelet
        .stops()
        .into_iter()
        .map(|s| s.name)
        .collect();
    stopped.sort();
    assert_eq!(stopped, ["bare", "ordinary", "scratch"]);
    for (pod, reason) in [
        ("/mirror", "a mirror pod"),
        ("/daemon", "a DaemonSet pod"),
        ("/skipped", "`skip`"),
        ("/finished", "already finished"),
        ("/agent-", "own agent"),
    ] {
        let line = report.lines().find(|line| line.contains(pod));
        assert_has(line.unwrap_or(&report), reason);
    }
}

#[tokio::test]
async fn a_pod_with_a_repeated_env_name_is_stopped_with_the_other_nineteen() {
    let rig = Rig::new().await;
    let env = json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    let containers = json!([{"name": "main", "image": "workload", "env": env}]);
    let odd = rig
        .node
        .pod("odd")
        .set(json!({"spec": {"containers": containers}}));
    let others = (0..19).map(|n| rig.node.pod(&format!("pod-{n}")));
    rig.node.run(others.chain([odd])).await;
    let _agent = rig.agent(NO_ACK).await;
    let event = rig.preempt(30);
    rig.ends_clean().await;
    let stops = rig.node.kubelet.stops();
    assert_eq!(stops.len(), 20);
    assert!(stops.iter().all(|s| s.asked < event.deadline - secs(10)));
}

#[tokio::test]
async fn a_pod_that_another_is_stopping_is_waited_for_and_sent_nothing() {
    let rig = Rig::new().await;
    let leaving = rig.node.pod("leaving").grace(300).needs(AGES);
    let later = rig.node.pod("later").priority(1000);
    rig.node.run([leaving, later]).await;
    rig.cluster.delete(&rig.node.pod_path("leaving")).await;
    let _agent = rig.agent(NO_ACK).await;
    rig.preempt(600);
    rig.notice().await;
    rig.settle().await;
    let finished = rig.finish("leaving").await;

    assert!(rig.asked("later").await.asked >= finished);
    assert_eq!(item(&rig.ends_clean().await, "leaving")["by"], "another");
    assert_eq!(rig.sent("*", "/pods/leaving").len(), 0);
}

#[tokio::test]
async fn a_pod_that_lands_after_the_drain_is_stopped_too() {
    let rig = Rig::new().await;
    let _agent = rig.agent(NO_ACK).await;
    rig.preempt(600);
    rig.ends_clean().await;
    rig.cluster.create(rig.node.pod("late")).await;
    assert_eq!(rig.asked("late").await.grace, 30);
}

#[tokio::test]
async fn a_namesake_on_another_node_is_untouched_even_when_the_cache_is_stale() {
    let rig = Rig::new().await;
    let pod = |name| rig.node.pod(name).owner("StatefulSet", name).needs(AGES);
    rig.node.run([pod("db-0"), pod("db-1")]).await;
    let _agent = rig.agent(NO_ACK).await;
    let move_away = async |name| {
        rig.remove_pod(name).await;
        let pod = Pod::new(&rig.node.namespace, name).on("another-node");
        rig.cluster.create(pod).await;
    };
    rig.watching().await;
    rig.proxy.silence_watches();
    move_away("db-1").await;
    // On a longer notice the agent would wait for the controller, and list the pods again meanwhile.
    rig.preempt(100);
    rig.asked("db-0").await;
    move_away("db-0").await;

    rig.ends_clean().await;
    for name in ["db-0", "db-1"] {
        let pod = rig.cluster.get(&rig.node.pod_path(name)).await;
        assert!(pod["metadata"]["deletionTimestamp"].is_null(), "{pod}");
    }
    let stale = rig.sent("POST", "/db-1/eviction");
    assert!(stale[0].body["deleteOptions"]["preconditions"]["uid"].is_string());
}

#[tokio::test]
async fn daemon_sets_are_stopped_once_each_even_across_a_restart_and_never_the_agent() {
    let rig = Rig::new().await;
    let logs = |name| rig.node.pod(name).owner("DaemonSet", "logs");
    let network = rig.node.pod("network").owner("DaemonSet", "network");
    let pods = [
        logs("logs-a"),
        network.priority_class("system-node-critical"),
    ];
    rig.node.run(pods).await;
    let config = format!("{NO_ACK}daemonSets: stop");
    let agent = rig.agent(&config).await;
    rig.preempt(600);
    rig.ends_clean().await;
    rig.node.run([logs("logs-b")]).await;
    rig.settle().await;
    agent.kill();
    let _agent = rig.agent(&config).await;
    rig.settle().await;

    let stopped: Vec<_> = rig
        .node
        .kubelet
        .stops()
        .into_iter()
        .map(|s| s.name)
        .collect();
    assert_eq!(stopped, ["logs-a"]);
}

#[tokio::test]
async fn when_the_node_is_deleted_pods_are_still_stopped_and_nothing_waits_for_an_ack() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    let agent = rig.agent("ack: {holdPods: all, holdFor: 10m}").await;
    rig.logind.set_limit(secs(3600));
    rig.logind.begin_shutdown().await;
    rig.node_where("the cordon", marks::is_cordoned).await;
    assert!(!rig.was_asked("web"));

    rig.cluster.delete(&rig.node.path()).await;
    let web = rig.ended("web").await;
    assert!(rig.logind.wait_released(SOON).await >= web.ended.unwrap());
    until("the verdict", SOON, async || {
        lines_with(&agent, "the drain is over") == 1
    })
    .await;
    assert!(rig.cluster.try_get(&rig.node.path()).await.is_none());
}

#[tokio::test]
async fn a_pod_that_the_kubelets_own_shutdown_stops_is_reported_as_anothers() {
    let rig = Rig::new().await;
    let first = rig.node.pod("first").grace(300).needs(AGES);
    let taken = rig.node.pod("taken").priority(1000);
    rig.node.run([first, taken]).await;
    rig.logind.set_limit(secs(600));
    let _agent = rig.agent(NO_ACK).await;
    rig.logind.begin_shutdown().await;
    rig.asked("first").await;

    // The kubelet deletes nothing: it stops the containers, and writes this.
    let path = rig.node.pod_path("taken");
    let mut status = rig.cluster.get(&path).await["status"].take();
    status["phase"] = "Succeeded".into();
    status["containerStatuses"][0]["state"] = json!({"terminated": {"exitCode": 0}});
    status["conditions"] =
        json!([{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}]);
    rig.cluster
        .patch(&(path + "/status"), json!({"status": status}))
        .await;
    rig.finish("first").await;

    let progress = rig.ends_clean().await;
    assert_eq!(item(&progress, "taken")["by"], "another");
    assert_eq!(item(&progress, "first")["by"], "request");
    assert_eq!(rig.sent("*", "/pods/taken").len(), 0);
    rig.logind.wait_released(SOON).await;
}
