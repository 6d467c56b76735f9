//! Others change the Deployment while its pod is released.

use lab::secs;
use serde_json::{Value, json};

use super::{Story, settled, web};

async fn change(story: &Story, spec: Value) {
    let path = story.site.apps_path("deployments", "web");
    story.site.estate.patch(&path, json!({"spec": spec})).await;
}

fn new_version() -> Value {
    json!({"template": {"metadata": {"labels": {"version": "2"}}}})
}

#[tokio::test]
async fn a_rollout_in_mid_drain_ends_with_the_new_version_and_no_gap() {
    let story = Story::new("rollout", [web()]).await;
    let notice = story.until_held().await;
    change(&story, new_version()).await;
    story.stays_held(&notice).await;
    story.ends_well(&notice).await;
    let is_new =
        |pods: &[Value]| pods.len() == 1 && pods[0]["metadata"]["labels"]["version"] == "2";
    story.site.wait_pods("web", "the new version", is_new).await;
}

#[tokio::test]
async fn a_cancel_after_a_rollout_leaves_no_pod_of_the_old_version() {
    let story = Story::new("rollout-cancel", [web()]).await;
    let notice = story.until_held().await;
    change(&story, new_version()).await;
    let is_new = |pod: &Value| pod["metadata"]["labels"]["version"] == "2";
    (story
        .site
        .wait_pods("web", "the new version", |pods| pods.iter().any(is_new)))
    .await;
    story.doomed.cancel(&notice);
    (story
        .doomed
        .wait_until("the restore", lab::marks::is_unmarked))
    .await;
    story.spare.stall_starts(false);
    (story
        .site
        .wait_pods("web", "no old version", |pods| pods.iter().all(is_new)))
    .await;
    settled(&story.site, "web", 1).await;
}

#[tokio::test]
async fn a_scale_down_or_a_deletion_ends_the_hold() {
    let (scaled, deleted) = tokio::join!(
        Story::new("scaled", [web()]),
        Story::new("deleted", [web()])
    );
    let (first, second) = tokio::join!(scaled.until_held(), deleted.until_held());
    change(&scaled, json!({"replicas": 0})).await;
    let path = deleted.site.apps_path("deployments", "web");
    deleted.site.estate.delete(&path).await;
    for (story, notice) in [(&scaled, first), (&deleted, second)] {
        settled(&story.site, "web", 0).await;
        assert!(story.doomed.stops()[0].asked < notice.at + secs(60));
    }
}

/// The lab has no metrics, so the autoscaler here enforces only its bounds.
#[tokio::test]
async fn an_autoscaler_keeps_its_say_over_the_replicas() {
    let story = Story::new("autoscaled", [web()]).await;
    let estate = &story.site.estate;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "web", "namespace": "autoscaled"},
        "spec": {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 1},
    });
    let autoscaler = lab::api::path_of(&estate.create(autoscaler).await);
    let notice = story.until_held().await;
    let deployment = estate
        .get(&story.site.apps_path("deployments", "web"))
        .await;
    assert_eq!(deployment["metadata"]["generation"], 1);

    let bounds = json!({"spec": {"minReplicas": 2, "maxReplicas": 2}});
    estate.patch(&autoscaler, bounds).await;
    (story
        .site
        .wait_pods("web", "a third pod", |pods| pods.len() == 3))
    .await;
    story.spare.stall_starts(false);
    story.doomed.drained().await;
    settled(&story.site, "web", 2).await;
    let impact = story.site.impact("web", notice.at);
    assert!(
        impact.dark.is_zero() && impact.most_copies == 3,
        "{impact:?}"
    );
}
