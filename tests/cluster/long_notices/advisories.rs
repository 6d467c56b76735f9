//! Advisories, from Scheduled Events and from AKS's Node condition.

use futures_util::future::join_all;
use lab::estate::{Estate, Workload};
use lab::imds::Event;
use lab::{marks, secs, until};
use serde_json::{Value, json};

use super::BINARY;

const POOL: &str = "kubernetes.azure.com/agentpool";

fn prepare(expire_after: &str) -> Value {
    json!({"events": {"rebalance": {"action": "prepare", "expireAfter": expire_after}}})
}

#[tokio::test]
async fn an_advisory_40_s_before_a_5_s_preempt_leaves_a_sole_replica_no_gap() {
    let site = Estate::shared(BINARY).await.site("advised").await;
    let (doomed, _spare) = tokio::join!(
        site.spare_with(|node| node.label(POOL, "advised")),
        site.spare()
    );
    doomed.imds.offer_advisories();
    doomed.start_agent_with(&prepare("10m")).await;
    site.run([
        Workload::deployment("web", 1)
            .starts(secs(8))
            .prefer(&doomed),
        Workload::stateful_set("db", 1).prefer(&doomed),
    ])
    .await;

    let advisory = doomed.announce(Event::advisory());
    tokio::time::sleep(secs(40)).await;
    assert_eq!(marks::label(&doomed.get().await), Some("rebalance"));
    assert!(site.stops("db").is_empty(), "nothing can replace it first");
    let preempt = doomed.preempt(secs(5));
    doomed.power_off_at(preempt.deadline).await;

    assert_eq!(marks::label(&doomed.get().await), Some("spot-eviction"));
    let (web, db) = (
        site.impact("web", advisory.at),
        site.impact("db", advisory.at),
    );
    println!("{web:?}\n{db:?}");
    assert!(web.dark.is_zero() && web.whole_after.is_some());
    assert_eq!((web.clean, db.clean, db.killed), (1, 1, 0));
}

#[tokio::test]
async fn an_advisory_on_every_node_cordons_a_fifth_of_the_pool_until_it_expires() {
    let site = Estate::shared(BINARY).await.site("storm").await;
    let nodes = join_all((0..5).map(async |_| {
        let node = site.spare_with(|node| node.label(POOL, "storm")).await;
        node.start_agent_with(&prepare("15s")).await;
        node
    }))
    .await;

    // These VMs refuse the version with advisories, so only AKS's condition tells of one.
    let condition = json!({
        "type": "PreemptionScheduled", "status": "True", "reason": "SpotEvictionIncoming",
        "message": "SpotRebalanceRecommendation Advisory: .",
    });
    for node in &nodes {
        let (path, patch) = (
            node.path() + "/status",
            json!({"status": {"conditions": [condition]}}),
        );
        let reply = site
            .estate
            .request(
                "PATCH",
                &path,
                "application/strategic-merge-patch+json",
                &patch,
            )
            .await;
        assert_eq!(reply.0, 200);
    }
    let count = async |test: fn(&Value) -> bool| {
        let all = join_all(nodes.iter().map(|node| node.get())).await;
        all.iter().filter(|node| test(node)).count()
    };
    until(
        "four nodes to wait and one to prepare",
        secs(14),
        async || {
            count(|node| marks::turn(node)["waitsFor"] == "other-nodes").await == 4
                && count(marks::is_cordoned).await == 1
        },
    )
    .await;
    until("every node to be back in service", secs(60), async || {
        assert!(count(marks::is_cordoned).await <= 1);
        count(|node| marks::is_unmarked(node) && marks::turn(node).is_null()).await == 5
    })
    .await;

    let refused = nodes[0]
        .imds
        .requests()
        .iter()
        .filter(|request| request.status == 400)
        .count();
    assert_eq!(refused, 1);
    nodes[0].preempt(secs(30));
    nodes[0]
        .wait_until("the mark", |node| {
            marks::label(node) == Some("spot-eviction")
        })
        .await;
}
