//! The verdict is about this drain, and rests on the pods' own state and not on a reply.

use lab::{Cluster, Controllers, Lastcall, eventually, marks, millis, secs, until};
use serde_json::{Value, json};

use super::rig::*;

#[tokio::test]
async fn a_proxys_404_or_201_stops_no_pod() {
    let check = async |status| {
        let rig = Rig::new().await;
        rig.node.run([rig.node.pod("web")]).await;
        let _agent = rig.agent(NO_ACK).await;
        rig.proxy
            .answer("POST", "/web/eviction", status, json!({}), 1);
        rig.announce("Terminate", 600);
        let web = rig.ended("web").await;
        until("the approval", SOON, async || {
            !rig.imds.approvals().is_empty()
        })
        .await;
        assert!(rig.imds.approvals()[0].at >= web.ended.unwrap());
    };
    tokio::join!(check(404), check(201));
}

#[tokio::test]
async fn errors_and_silence_lead_to_a_delete_but_override_no_budget() {
    let check = async |is_silent: bool| {
        let rig = Rig::new().await;
        rig.node.run([rig.node.pod("web")]).await;
        let _agent = rig.agent(NO_ACK).await;
        rig.proxy.fail("POST", "/web/eviction", 500, usize::MAX);
        rig.proxy.set_latency(secs(if is_silent { 9 } else { 0 }));
        rig.preempt(30);
        until("the delete", SOON, async || {
            !rig.sent("DELETE", "/web").is_empty()
        })
        .await;
        rig.proxy.set_latency(secs(0));
        assert_eq!(item(&rig.ends_clean().await, "web")["by"], "fallback");
        let events = format!("/api/v1/namespaces/{}/events", rig.node.namespace);
        let event = eventually("an Event", SOON, async || {
            rig.cluster.list(&events).await.pop()
        });
        assert_eq!(event.await["reason"], "EvictionFailed");
    };
    tokio::join!(check(false), check(true));
}

#[tokio::test]
async fn a_stall_with_time_in_hand_spends_no_second_allowance() {
    let rig = Rig::new().await;
    let pod = |n| rig.node.pod(&format!("web-{n}")).label("app", "web");
    rig.node.run((0..8).map(pod)).await;
    rig.node.budget("web", 0).await;
    let _agent = rig.agent(NO_ACK).await;
    rig.proxy.go_silent();
    rig.announce("Terminate", 300);
    rig.imds.wait_polls(7).await;
    assert_eq!(rig.sent("POST", "/eviction").len(), 8);
    rig.proxy.heal();
    rig.ends_clean().await;
}

fn container(state: Value, last_state: Value) -> Value {
    json!([{
        "name": "main", "image": "workload", "imageID": "", "restartCount": 7, "ready": false,
        "state": state, "lastState": last_state,
    }])
}

#[tokio::test]
async fn a_kill_before_the_notice_spoils_nothing() {
    let check = async |reason: &str| {
        let rig = Rig::new().await;
        rig.node.run([rig.node.pod("web").needs(AGES)]).await;
        let status = rig.node.pod_path("web") + "/status";
        let killed = json!({"terminated": {
            "exitCode": 137, "reason": reason, "finishedAt": "2026-01-01T00:00:00Z",
        }});
        let waiting = container(
            json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            killed.clone(),
        );
        rig.cluster
            .patch(&status, json!({"status": {"containerStatuses": waiting}}))
            .await;
        let _agent = rig.agent(NO_ACK).await;
        rig.announce("Terminate", 600);
        rig.asked("web").await;
        let ended = json!({"phase": "Failed", "containerStatuses": container(killed, json!({}))});
        rig.cluster.patch(&status, json!({"status": ended})).await;
        rig.ends_clean().await;
        until("the approval", SOON, async || {
            !rig.imds.approvals().is_empty()
        })
        .await;
    };
    tokio::join!(check("OOMKilled"), check("Error"));
}

#[tokio::test]
async fn a_pod_that_is_stuck_in_terminating_delays_nothing() {
    let rig = Rig::new().await;
    // No kubelet serves this pod, so it stays as the test leaves it.
    rig.node.kubelet.ignore("stuck");
    rig.cluster.create(rig.node.pod("stuck").grace(1)).await;
    rig.node.run([rig.node.pod("later").priority(1000)]).await;
    rig.cluster.delete(&rig.node.pod_path("stuck")).await;
    let _agent = rig.agent(NO_ACK).await;
    rig.imds.wait_polls(5).await;
    rig.announce("Terminate", 600);
    rig.ended("later").await;
    rig.ends_clean().await;
}

#[tokio::test]
async fn a_storage_plugin_outlasts_the_unmount() {
    let rig = Rig::new().await;
    let plugin = rig
        .node
        .pod("plugin")
        .owner("DaemonSet", "csi")
        .priority(1000);
    rig.node
        .run([plugin, rig.node.pod("db").claim("data", secs(3))])
        .await;
    let _agent = rig.agent(&format!("{NO_ACK}daemonSets: stop")).await;
    rig.announce("Terminate", 300);
    let plugin = rig.asked("plugin").await;
    let unmounted = rig.node.kubelet.stop_of("db").unwrap().unmounted;
    assert!(unmounted.is_some_and(|at| at <= plugin.asked));
}

#[tokio::test]
async fn a_pod_that_outlasts_its_cut_grace_is_killed_and_status_shows_the_marks() {
    let rig = Rig::new().await;
    // A real kubelet reports the kill only seconds after the verdict.
    rig.node.kubelet.ignore("slow");
    rig.cluster.create(rig.node.pod("slow").grace(600)).await;
    let agent = rig.agent(NO_ACK).await;
    rig.preempt(12);
    assert_eq!(item(&rig.outcome().await, "slow")["ending"], "killed");
    let status = status_where(&agent, "a notice", |s| s["notice"].is_object()).await;
    assert_eq!(status["notice"]["added"], rig.notice().await["added"]);
}

#[tokio::test]
async fn with_etcd_frozen_a_full_node_keeps_few_files_open() {
    let cluster = Cluster::start(Controllers::None).await;
    let node = cluster.node().await;
    let pod = |n: u32| {
        node.pod(&format!("p{n}"))
            .owner("ReplicaSet", &format!("w{n}"))
    };
    node.run((0..250).map(pod)).await;
    let imds = node.imds();
    let agent = Lastcall::new(BINARY, &["agent", "--node", &node.name]);
    let agent = agent.kubeconfig(cluster.kubeconfig()).imds(&imds);
    let agent = agent.config(NO_ACK).start().await;
    cluster.freeze_etcd(true);
    let event = imds.announce(lab::imds::Event::new("Preempt", secs(30)));
    let mut most = 0;
    while event.at.elapsed() < secs(28) {
        let files = std::fs::read_dir(format!("/proc/{}/fd", agent.pid()));
        most = most.max(files.unwrap().count());
        tokio::time::sleep(millis(100)).await;
    }
    cluster.freeze_etcd(false);
    assert!(most < 128, "{most} open files");
    until("every pod to stop", SOON, async || {
        node.kubelet.stops().len() == 250
    })
    .await;
    assert!(marks::is_cordoned(&node.get().await));
}
