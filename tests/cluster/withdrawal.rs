//! Which withdrawals the controller grants, under the real controller manager and scheduler.

use lab::api::is_ready;
use lab::estate::{Estate, Site, Workload};
use lab::secs;
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_lastcall");

fn is_withdrawn(pod: &Value) -> bool {
    let conditions = pod["status"]["conditions"].as_array();
    conditions.is_some_and(|all| all.iter().any(|c| c["reason"] == "WithdrawnByLastcall"))
}

/// For each stop of the workload, whether the pod was out of its endpoints for 2 s before it.
fn withdrawn_first(site: &Site, workload: &str) -> Vec<bool> {
    let history = site.history(workload);
    let stops = site.stops(workload);
    let was_out = |stop: &lab::kubelet::Stop| {
        let mut before = history.iter().rev();
        let state = before.find(|it| it.uid() == stop.uid && it.at + secs(2) < stop.asked);
        state.is_some_and(|it| is_withdrawn(&it.object) && !is_ready(&it.object))
    };
    stops.iter().map(was_out).collect()
}

#[tokio::test]
async fn no_withdrawal_takes_a_last_endpoint_or_breaks_a_budget() {
    let site = Estate::shared(BINARY).await.site("withdrawal").await;
    let (doomed, _spare) = tokio::join!(site.spare(), site.spare());
    // The phase starts late, so that a busy machine still has the controller's answer by then.
    let config = json!({"phases": [{"name": "all", "after": "5s"}]});
    doomed.start_agent_with(&config).await;
    let workload = |name, replicas| {
        (Workload::deployment(name, replicas).prefer(&doomed))
            .annotation("lastcall/withdraw", "3s")
            .grace(5)
    };
    let budget = json!({"maxUnavailable": 1});
    site.run([
        workload("sole", 1).starts(secs(2)),
        workload("ingress", 1).local(),
        workload("last", 1).annotation("lastcall/replace", "false"),
        (workload("tight", 4).budget(budget)).annotation("lastcall/replace", "false"),
    ])
    .await;

    let notice = doomed.preempt(secs(90));
    assert_eq!(doomed.drained().await["outcome"], "clean");
    for name in ["sole", "ingress"] {
        assert_eq!(withdrawn_first(&site, name), [true], "{name}");
        assert!(site.impact(name, notice.at).dark.is_zero(), "{name}");
    }
    assert!(
        !site
            .history("last")
            .iter()
            .any(|it| is_withdrawn(&it.object))
    );
    // The first has no endpoint off the node to count on. A later one's retry can come just before its grant.
    let tight = withdrawn_first(&site, "tight");
    assert!(!tight[0] && tight.contains(&true), "{tight:?}");
    assert_eq!(site.impact("tight", notice.at).fewest_ready, 3);
}
