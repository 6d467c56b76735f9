//! Pods speak for themselves.

use lab::estate::Workload;
use lab::{eventually, marks, secs};
use serde_json::Value;

use super::{NOTICE, SOON, Story, assert_moved_with_no_gap, web};

fn told(pod: &Value) -> [&Value; 2] {
    ["lastcall/reason", "lastcall/deadline"].map(|key| &pod["metadata"]["annotations"][key])
}

#[tokio::test]
async fn a_pod_that_asks_is_told_before_its_sigterm_and_a_bad_value_gets_an_event() {
    let asking = |workload: Workload| workload.annotation("lastcall/notify", "true");
    let workloads = [
        asking(Workload::job("job", 1)),
        asking(Workload::deployment("skipped", 1)).label("cluster.x-k8s.io/drain", "skip"),
        web().annotation("lastcall/replace", "maybe"),
        Workload::job("last", 1).annotation("lastcall/phase", "critical"),
    ];
    let story = Story::new("annotations", workloads).await;
    let site = &story.site;
    let notice = story.doomed.preempt(NOTICE);
    story.doomed.drained().await;

    let deadline = marks::notice(&story.doomed.get().await)["deadline"].take();
    let time = |text: &Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    for name in ["job", "skipped"] {
        let history = site.history(name);
        let first = history
            .iter()
            .find(|change| told(&change.object)[0].is_string());
        let pod = &first
            .unwrap_or_else(|| panic!("{name} was not told"))
            .object;
        // The kubelet never refreshes the downward API's files of a terminating pod.
        assert!(pod["metadata"]["deletionTimestamp"].is_null());
        assert_eq!(told(pod)[0], "spot-eviction");
        assert!(
            time(told(pod)[1])
                .duration_since(time(&deadline))
                .abs()
                .as_secs()
                <= 1
        );
    }
    assert!((site.history("web").iter()).all(|change| told(&change.object)[0].is_null()));
    assert!(site.stops("skipped").is_empty());
    assert!(site.stops("job")[0].ended <= Some(site.stops("last")[0].asked));

    assert_moved_with_no_gap(site, "web", 1, notice.at).await;
    let events = "/api/v1/namespaces/annotations/events?fieldSelector=reason=BadAnnotation";
    let event = eventually("the Event", SOON, async || {
        site.estate.list(events).await.pop()
    })
    .await;
    assert_eq!(event["involvedObject"]["name"], site.stops("web")[0].name);
    let message = event["message"].as_str().unwrap();
    assert!(
        message.contains(r#"lastcall/replace: "maybe""#),
        "{message}"
    );

    // A pod that stays must not go on believing in a deadline that is gone.
    story.doomed.cancel(&notice);
    let is_untold = |pods: &[Value]| told(&pods[0]).iter().all(|value| value.is_null());
    site.wait_pods("skipped", "the annotations to go", is_untold)
        .await;
}

#[tokio::test]
async fn a_hold_leaves_a_pod_its_stop_time_and_do_not_disrupt_stops_it_late() {
    let workloads = [
        web().needs(secs(1)).annotation("lastcall/stop-time", "18s"),
        (Workload::job("late", 1).grace(10)).annotation("karpenter.sh/do-not-disrupt", "true"),
    ];
    let story = Story::new("stop-time", workloads).await;
    story.spare.stall_starts(true);
    let notice = story.doomed.preempt(secs(30));
    story.doomed.drained().await;

    let [web, late] = ["web", "late"].map(|name| story.site.stops(name).remove(0));
    // Without its annotation the pod would have got 14 s. A busy machine can cost it a second or two.
    assert!(
        web.asked > notice.at + secs(8) && web.grace >= 16,
        "{web:?}"
    );
    assert!(
        late.asked > notice.at + secs(13) && late.grace == 10,
        "{late:?}"
    );
}
