//! The promise itself: a Service keeps a ready endpoint while its node is drained.

use lab::estate::Workload;
use lab::{Estate, secs};
use serde_json::{Value, json};

use super::{
    BINARY, NOTICE, SOON, Story, assert_moved_with_no_gap, is_released, patient, was_released, web,
};

fn budgeted(name: &str) -> Workload {
    Workload::deployment(name, 2).budget(json!({"minAvailable": 1}))
}

#[tokio::test]
async fn no_service_goes_dark_and_no_budget_is_overridden() {
    let workloads = [
        web(),
        Workload::deployment("pair", 2),
        budgeted("budgeted"),
        budgeted("dns").priority_class("system-cluster-critical"),
        Workload::deployment("strict", 1).budget(json!({"maxUnavailable": 0})),
        Workload::deployment("ingress", 1).local(),
    ];
    let story = Story::new("services", workloads.clone().map(|w| w.needs(secs(1)))).await;
    let notice = story.until_held().await;
    // A later phase must not delay the recovery, so its replacements start at the notice too.
    story.wait_replacement("dns").await;
    story.stays_held(&notice).await;
    story.spare.stall_starts(false);

    let progress = story.doomed.drained().await;
    assert_eq!(progress["outcome"], "clean", "{progress}");
    for Workload { name, replicas, .. } in &workloads {
        assert_moved_with_no_gap(&story.site, name, *replicas, notice.at).await;
        let most_copies = story.site.impact(name, notice.at).most_copies;
        assert!(most_copies <= 2 * replicas, "{name}: {most_copies}");
        for stop in story.site.stops(name) {
            assert_eq!(stop.disruption.as_deref(), Some("EvictionByEvictionAPI"));
        }
    }
}

#[tokio::test]
async fn replacements_that_land_on_the_next_doomed_node_are_replaced_again() {
    let site = Estate::shared(BINARY).await.site("second-notice").await;
    let (first, second, spare) = tokio::join!(site.spare(), site.spare(), site.spare());
    let workloads = [web(), budgeted("budgeted")];
    let config = patient();
    tokio::join!(
        site.run(workloads.clone().map(|w| w.prefer(&first).prefer(&second))),
        first.start_agent_with(&config),
        second.start_agent_with(&config),
    );
    second.stall_starts(true);
    spare.stall_starts(true);
    let wait_landed = async |node: &str| {
        let has_landed = |pods: &[Value]| pods.iter().any(|pod| pod["spec"]["nodeName"] == node);
        for workload in &workloads {
            (site.wait_pods(&workload.name, "a replacement", has_landed)).await;
        }
    };

    let notice = first.preempt(NOTICE);
    wait_landed(&second.name).await;
    second.preempt(NOTICE);
    second
        .wait_until("the cordon", lab::marks::is_cordoned)
        .await;
    // Ready pods on a draining node must not pass for a recovery.
    second.stall_starts(false);
    wait_landed(&spare.name).await;
    tokio::time::sleep_until((notice.at + secs(10)).into()).await;
    spare.stall_starts(false);

    tokio::join!(first.drained(), second.drained());
    for Workload { name, replicas, .. } in &workloads {
        assert_moved_with_no_gap(&site, name, *replicas, notice.at).await;
    }
}

#[tokio::test]
async fn a_pod_is_not_held_while_its_workload_serves_from_another_node() {
    let story = Story::new("spread", []).await;
    let spread = Workload::deployment("web", 2).spread();
    story.site.run([spread]).await;
    story.spare.stall_starts(true);
    let notice = story.doomed.preempt(NOTICE);
    story.doomed.drained().await;
    assert!(story.site.stops("web")[0].asked < notice.at + secs(60));
    story.spare.stall_starts(false);
    super::settled(&story.site, "web", 2).await;
    assert!(story.site.impact("web", notice.at).dark.is_zero());
}

#[tokio::test]
async fn a_rehearsal_replaces_for_real() {
    let story = Story::new("rehearsal", [web().starts(secs(2))]).await;
    let since = std::time::Instant::now();
    let args = ["rehearse", &story.doomed.name, "--yes", "--notice", "110s"];
    story.site.estate.command(&args).spawn().succeed(SOON).await;

    let pods = story.site.wait_ready("web", 1).await;
    assert!(was_released(&story.site, "web") && !is_released(&pods[0]));
    assert_eq!(pods[0]["spec"]["nodeName"], story.spare.name);
    assert!(story.site.impact("web", since).dark.is_zero());
    (story
        .doomed
        .wait_until("the restore", lab::marks::is_unmarked))
    .await;
}
