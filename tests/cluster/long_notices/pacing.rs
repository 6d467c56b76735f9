//! Pacing, and no eviction into nothing.

use std::time::Instant;

use lab::estate::{Estate, Workload};
use lab::imds::Event;
use lab::{marks, secs};
use serde_json::{Value, json};

use super::{BINARY, wait_for_event};

#[tokio::test]
async fn three_nodes_with_one_deadline_cost_a_stateful_set_one_member_at_a_time() {
    let site = Estate::shared(BINARY).await.site("quorum").await;
    let nodes: [_; 3] = site.nodes().await;
    site.run([
        Workload::stateful_set("db", 3)
            .one_per("kubernetes.io/hostname")
            .starts(secs(3)),
        Workload::deployment("web", 3).starts(secs(2)),
        Workload::job("batch", 3),
    ])
    .await;
    let _spares = tokio::join!(site.spare(), site.spare(), site.spare());

    let start = Instant::now();
    for node in &nodes {
        node.announce(Event::new("Reboot", secs(900)));
    }
    for node in &nodes {
        assert_eq!(node.drained().await["outcome"], "clean");
    }
    site.wait_ready("db", 3).await;
    let (db, web) = (site.impact("db", start), site.impact("web", start));
    println!("{db:?}\n{web:?}");
    assert_eq!((db.fewest_ready, db.clean, db.killed), (2, 3, 0));
    assert!(db.whole_after.is_some(), "every member has moved");
    assert_eq!((web.fewest_ready, web.clean), (3, 3));
    wait_for_event(
        &site.estate,
        "Held",
        "waits for the other pods of its workload",
    )
    .await;
}

#[tokio::test]
async fn a_service_with_nowhere_to_go_stays_up_until_its_last_moment_and_stops_cleanly() {
    let site = Estate::shared(BINARY).await.site("nowhere").await;
    let doomed = site.spare_with(|node| node.label("gpu", "yes")).await;
    doomed.start_agent().await;
    // The grace period puts the last moment 23 s into a notice of 125 s.
    let stuck = |workload: Workload| {
        let gpu = json!({"nodeSelector": {"gpu": "yes"}});
        workload.pod_spec(gpu).grace(100).needs(secs(1))
    };
    site.run([
        stuck(Workload::deployment("model", 2)),
        stuck(Workload::stateful_set("cache", 2)),
        stuck(Workload::stateful_set("sole", 1)),
        Workload::deployment("web", 2),
        // Its site gives it a node selector too, which the spare node matches.
        Workload::stateful_set("mobile", 1),
    ])
    .await;
    let _spare = site.spare().await;

    let event = doomed.announce(Event::new("Reboot", secs(125)));
    let waits_for_room = |node: &Value| {
        let items = marks::notice(node)["progress"]["items"].take();
        let items = items.as_array().into_iter().flatten();
        items
            .filter(|item| item["wait"]["reason"] == "no-room" && item["wait"]["untilMs"].is_u64())
            .count()
    };
    doomed
        .wait_until("four pods to wait for room", |node| {
            waits_for_room(node) == 4
        })
        .await;
    let (_, metrics) = doomed.agent().get("/metrics").await.unwrap();
    assert!(
        metrics.contains(r#"lastcall_held_pods{reason="no-room"} 4"#),
        "{metrics}"
    );
    wait_for_event(&site.estate, "Held", "waits for a node with room").await;
    let pending = site
        .pods("model")
        .into_iter()
        .filter(|pod| pod["spec"]["nodeName"].is_null());
    assert_eq!(
        pending.count(),
        2,
        "an autoscaler has something to react to"
    );

    assert_eq!(doomed.drained().await["outcome"], "clean");
    let asked = |workload| -> Vec<_> {
        site.stops(workload)
            .iter()
            .map(|stop| stop.asked - event.at)
            .collect()
    };
    let (model, cache, web) = (asked("model"), asked("cache"), asked("web"));
    println!("asked to stop after: model {model:?}, cache {cache:?}, web {web:?}");
    assert!(model[0] > secs(21) && cache[1] > secs(21) && asked("sole")[0] > secs(21));
    assert!(
        cache[0] < model[0] && web[1] < model[0] && asked("mobile")[0] < model[0],
        "pods that can move, move"
    );
    for workload in ["model", "cache"] {
        let impact = site.impact(workload, event.at);
        assert_eq!((impact.clean, impact.killed), (2, 0), "{workload}");
    }
}
