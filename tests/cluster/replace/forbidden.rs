//! Where two copies may not run, or cannot help, no pod is released.

use std::time::Instant;

use lab::estate::Workload;
use lab::{Estate, marks, secs, stays, until};
use serde_json::json;

use super::{
    BINARY, NOTICE, SOON, Story, assert_moved_with_no_gap, assert_moved_with_one_copy, patient,
    was_released, web,
};

/// A ReplicaSet that no Deployment owns. Its pods have their template's hash in `label`.
fn replica_set(name: &str, label: &str) -> Workload {
    let hash = name.rsplit('-').next().unwrap();
    Workload::deployment(name, 1)
        .set(json!({"kind": "ReplicaSet"}))
        .spec(json!({"selector": {"matchLabels": {label: hash}}}))
        .label(label, hash)
}

#[tokio::test]
async fn a_workload_that_may_not_run_twice_never_does() {
    let one = |name| Workload::deployment(name, 1);
    let surge =
        |most| json!({"strategy": {"rollingUpdate": {"maxSurge": most, "maxUnavailable": 1}}});
    let rollout = json!({"metadata": {"ownerReferences": [{
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "argo", "uid": "rollout", "controller": true,
    }]}});
    let forbidden = [
        one("recreate").spec(json!({"strategy": {"type": "Recreate"}})),
        one("no-surge").spec(surge(json!(0))),
        one("no-surge-percent").spec(surge(json!("0%"))),
        one("disk").disk(),
        one("opted-out").annotation("lastcall/replace", "false"),
        one("by-hash"),
        replica_set("argo-6b8f7c9d5", "rollouts-pod-template-hash").set(rollout.clone()),
        replica_set("foreign-7c9d56b8f", "pod-template-hash").set(rollout.clone()),
        // A Deployment has the name that this ReplicaSet's suggests, but is not its owner.
        replica_set("web-9d56b8f7c", "pod-template-hash").set(rollout),
        Workload::stateful_set("db", 1).disk(),
        Workload::job("job", 1),
    ];
    let story = Story::new("forbidden", forbidden.iter().cloned().chain([web()])).await;
    let site = &story.site;
    let hash = site.pods("by-hash")[0]["metadata"]["labels"]["pod-template-hash"].take();
    let selector = json!({"spec": {"selector": {"pod-template-hash": hash}}});
    let service = "/api/v1/namespaces/forbidden/services/by-hash";
    site.estate.patch(service, selector).await;

    let notice = story.doomed.preempt(NOTICE);
    story.doomed.drained().await;
    assert_moved_with_no_gap(site, "web", 1, notice.at).await;
    // The Job's pod exits with 0, which completes the Job, so it has no replacement.
    assert!(!was_released(site, "job"));
    for workload in forbidden.iter().filter(|it| it.name != "job") {
        assert_moved_with_one_copy(site, &workload.name, notice.at).await;
    }
}

#[tokio::test]
async fn a_full_quota_gets_a_plain_eviction() {
    let story = Story::new("quota", [web()]).await;
    let estate = &story.site.estate;
    let quota = json!({
        "apiVersion": "v1", "kind": "ResourceQuota",
        "metadata": {"name": "pods", "namespace": "quota"}, "spec": {"hard": {"pods": "1"}},
    });
    let path = lab::api::path_of(&estate.create(quota).await);
    until("the quota to be counted", SOON, async || {
        estate.get(&path).await["status"]["used"]["pods"] == "1"
    })
    .await;
    let notice = story.doomed.preempt(NOTICE);
    story.doomed.drained().await;
    assert!(story.site.stops("web")[0].asked < notice.at + secs(60));
    assert_moved_with_one_copy(&story.site, "web", notice.at).await;
}

#[tokio::test]
async fn a_node_group_can_opt_out() {
    let mut config = patient();
    config["nodeGroups"] =
        json!([{"name": "own", "matchLabels": {"lab/site": "group"}, "replace": "never"}]);
    let story = Story::with(Estate::shared(BINARY).await, "group", &config, [web()]).await;
    let notice = story.doomed.preempt(NOTICE);
    story.doomed.drained().await;
    assert_moved_with_one_copy(&story.site, "web", notice.at).await;
}

/// Nobody would stop a released pod on these nodes, or hold it for its replacement.
#[tokio::test]
async fn nothing_is_released_on_a_node_with_no_agent_or_an_older_one() {
    let site = Estate::shared(BINARY).await.site("no-offer").await;
    let (bare, older, _spare) = tokio::join!(site.spare(), site.spare(), site.spare());
    let on = |name, node| Workload::deployment(name, 1).prefer(node);
    site.run([on("bare", &bare), on("older", &older)]).await;

    let since = Instant::now();
    let mut notice: serde_json::Value =
        serde_json::from_str(include_str!("../../fixtures/notice/0.1/preempt.json")).unwrap();
    let now = jiff::Timestamp::now();
    lab::objects::merge(
        &mut notice,
        json!({"started": now, "deadline": now + NOTICE}),
    );
    let labels = json!({marks::DRAINING: "spot-eviction"});
    let annotations = json!({"lastcall/notice": notice.to_string()});
    let mark = json!({
        "metadata": {"labels": labels, "annotations": annotations}, "spec": {"unschedulable": true},
    });
    site.estate.patch(&older.path(), mark).await;
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "no-offer", "namespace": "default"},
        "involvedObject": {"kind": "Node", "name": bare.name, "uid": bare.get().await["metadata"]["uid"]},
        "message": format!("Preempt Scheduled: {}.", now + NOTICE),
        "reason": "PreemptScheduled", "type": "Warning", "lastTimestamp": lab::api::now(),
    });
    site.estate.create(event).await;

    for node in [&bare, &older] {
        node.wait_until("the ack", marks::is_acked).await;
    }
    stays("no pod to be released", secs(2), async || {
        !was_released(&site, "bare") && !was_released(&site, "older")
    })
    .await;
    for name in ["bare", "older"] {
        assert_eq!(site.impact(name, since).most_copies, 1);
    }
}
