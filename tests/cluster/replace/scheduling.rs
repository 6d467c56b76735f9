//! Replacements that the scheduler can place only in some places, or nowhere.

use lab::estate::Workload;
use lab::secs;
use serde_json::json;

use super::{NOTICE, Story, assert_moved_with_no_gap, settled, web};

#[tokio::test]
async fn a_hold_ends_when_only_the_old_pod_is_in_its_replacements_way() {
    let workloads = [
        web().one_per("kubernetes.io/hostname"),
        // Every node of a site has the same value here, as in a cluster with one zone.
        Workload::deployment("zonal", 1).one_per("lab/site"),
    ];
    let story = Story::new("anti-affinity", workloads).await;
    let notice = story.doomed.preempt(NOTICE);
    story.doomed.drained().await;

    assert_moved_with_no_gap(&story.site, "web", 1, notice.at).await;
    assert!(story.site.stops("zonal")[0].asked < notice.at + secs(60));
    settled(&story.site, "zonal", 1).await;
    let zonal = story.site.impact("zonal", notice.at);
    assert!(zonal.whole_after.is_some() && zonal.clean == 1, "{zonal:?}");
}

#[tokio::test]
async fn with_no_room_a_pod_stops_cleanly_and_leaves_one_replacement() {
    let story = Story::new("no-room", [web()]).await;
    let cordon = |on: bool| json!({"spec": {"unschedulable": on}});
    let (estate, spare) = (&story.site.estate, story.spare.path());
    estate.patch(&spare, cordon(true)).await;
    let notice = story.doomed.preempt(NOTICE);
    let progress = story.doomed.drained().await;
    assert_eq!(progress["outcome"], "clean", "{progress}");
    assert!(story.site.stops("web")[0].asked < notice.at + secs(60));

    estate.patch(&spare, cordon(false)).await;
    settled(&story.site, "web", 1).await;
    assert!(story.site.impact("web", notice.at).most_copies <= 2);
}
