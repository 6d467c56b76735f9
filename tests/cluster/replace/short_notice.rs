//! Spot notices often come in under 10 s.

use lab::estate::Workload;
use lab::{Estate, secs};
use serde_json::json;

use super::{BINARY, Story};

#[tokio::test]
async fn nine_pods_that_need_a_second_stop_in_order_on_ten_seconds() {
    let three = |name| Workload::deployment(name, 3).needs(secs(1)).no_service();
    let workloads = [
        three("normal"),
        three("high").priority(1000),
        three("critical").priority_class("system-cluster-critical"),
    ];
    let story = Story::with(Estate::shared(BINARY).await, "short", &json!({}), workloads).await;
    let notice = story.doomed.preempt(secs(10));
    story.doomed.drained().await;
    for name in ["normal", "high", "critical"] {
        story.site.wait_ready(name, 3).await;
    }

    let phases = ["normal", "high", "critical"].map(|name| story.site.stops(name));
    // An idle machine is done with a phase long before its share is spent, which a busy one may not be.
    let shares_spent = [secs(3), secs(5)].map(|time| notice.at + time);
    for (pair, share_spent) in phases.windows(2).zip(shares_spent) {
        let last_exit = pair[0].iter().filter_map(|stop| stop.ended).max().unwrap();
        assert!(pair[1][0].asked >= last_exit.min(share_spent), "{pair:#?}");
    }
    let exit_codes: Vec<_> = phases.iter().flatten().map(|stop| stop.exit_code).collect();
    assert_eq!(exit_codes, [Some(0); 9]);
}
