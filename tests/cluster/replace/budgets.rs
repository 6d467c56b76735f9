//! A budget holds while a replacement is starting, and never costs a pod its clean stop.

use lab::estate::Workload;
use lab::{secs, stays, until};
use serde_json::json;

use super::{SOON, Story, assert_moved_with_one_copy, web};

#[tokio::test]
async fn a_budget_holds_past_its_usual_time_while_a_replacement_starts() {
    // These grace periods never fit, so the usual time for an override is a quarter of the drain's.
    let guarded = |workload: Workload| {
        (workload.budget(json!({"minAvailable": 1})).grace(600))
            .annotation("lastcall/stop-time", "2s")
    };
    let names = ["db", "opted-out"];
    let workloads = [
        Workload::stateful_set("db", 2),
        Workload::deployment("opted-out", 2).annotation("lastcall/replace", "false"),
    ];
    let story = Story::new("starting", workloads.map(guarded)).await;
    story.spare.stall_starts(true);
    let notice = story.doomed.preempt(secs(70));
    let stopped = || names.map(|name| story.site.stops(name).len());
    until("one pod of each to go", SOON, async || stopped() == [1, 1]).await;
    let rest = secs(21).saturating_sub(notice.at.elapsed());
    stays("the others to stay", rest, async || stopped() == [1, 1]).await;
    story.spare.stall_starts(false);

    let progress = story.doomed.drained().await;
    assert_eq!(progress["outcome"], "clean", "{progress}");
    for name in names {
        let impact = story.site.impact(name, notice.at);
        assert_eq!((impact.fewest_ready, impact.clean), (1, 2), "{name}");
    }
}

#[tokio::test]
async fn a_pod_whose_budget_will_never_allow_it_still_stops_cleanly() {
    let workloads = [
        Workload::stateful_set("db", 1),
        Workload::deployment("recreate", 1).spec(json!({"strategy": {"type": "Recreate"}})),
        web(),
    ];
    let never = |workload: Workload| workload.budget(json!({"minAvailable": 1})).needs(secs(2));
    let story = Story::new("never", workloads.map(never)).await;
    story.spare.stall_starts(true);
    let notice = story.doomed.preempt(secs(30));
    story.doomed.drained().await;

    for name in ["db", "recreate", "web"] {
        let stop = story.site.stops(name).remove(0);
        assert_eq!(stop.exit_code, Some(0), "{name}");
        assert!(stop.ended < Some(notice.deadline), "{name}");
    }
    let asked = |name| story.site.stops(name)[0].asked;
    assert!(asked("db").max(asked("recreate")) < asked("web"));
    story.spare.stall_starts(false);
    for name in ["db", "recreate"] {
        assert_moved_with_one_copy(&story.site, name, notice.at).await;
    }
    super::settled(&story.site, "web", 1).await;
}
