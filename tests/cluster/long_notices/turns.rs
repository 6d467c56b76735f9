//! Nodes that take turns. The test plays Azure, which restarts a VM once its event is approved.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lab::estate::{Estate, Machine, Site, Workload};
use lab::imds::{Announced, Event};
use lab::{marks, secs, until};
use serde_json::{Value, json};

use super::{BINARY, wait_for_event};

const HOURS_AWAY: Duration = Duration::from_hours(5);

async fn estate(turns: Value) -> Estate {
    let events = json!({"reboot": {"approve": "turn", "window": "00:00-24:00 Europe/Berlin"}});
    Estate::start(BINARY, json!({"events": events, "turns": turns})).await
}

async fn nodes(site: &Site, count: usize, label: &str) -> Vec<Arc<Machine>> {
    let start = async |_| {
        let node = site.spare_with(|node| node.label(label, "")).await;
        node.start_agent().await;
        node
    };
    let mut nodes = join_all((0..count).map(start)).await;
    nodes.sort_by_key(|node| node.name.clone());
    nodes
}

/// Waits for the approval and restarts the VM. Gives the time from the approval until it is back.
async fn restart_when_approved(node: &Machine, event: &Announced) -> (Instant, Instant) {
    until(
        &format!("the approval on {}", node.name),
        secs(180),
        async || !node.imds.approvals().is_empty(),
    )
    .await;
    let approved = node.imds.approvals()[0].at;
    node.power_off();
    tokio::time::sleep(secs(1)).await;
    node.power_on().await;
    node.cancel(event);
    let back = Instant::now();
    node.start_agent().await;
    (approved, back)
}

fn assert_one_at_a_time(mut outages: Vec<(Instant, Instant)>) {
    outages.sort();
    assert!(
        outages.is_sorted_by(|first, next| first.1 < next.0),
        "{outages:?}"
    );
}

#[tokio::test]
async fn five_nodes_go_one_at_a_time_past_a_killed_leader_and_a_blocked_node() {
    let estate = estate(json!({"timeout": "15s"})).await;
    let site = estate.site("turns").await;
    let nodes = nodes(&site, 5, "worker").await;
    let blocked = &nodes[1];
    site.run([
        Workload::deployment("web", 1)
            .starts(secs(2))
            .prefer(&nodes[0]),
        Workload::stateful_set("vault", 1)
            .budget(json!({"minAvailable": 1}))
            .prefer(blocked),
    ])
    .await;
    let most_cordoned = watch_cordons(&estate);

    // The controller is away at first, so that it finds one deadline on all five.
    estate.kill_controller();
    let deadline = (jiff::Timestamp::now() + HOURS_AWAY).strftime("%a, %d %b %Y %H:%M:%S GMT");
    let reboot = Event::new("Reboot", HOURS_AWAY).set(json!({"NotBefore": deadline.to_string()}));
    let events: Vec<_> = nodes
        .iter()
        .map(|node| node.announce(reboot.clone()))
        .collect();
    for node in &nodes {
        let shown = node
            .wait_until("the event", |node| {
                marks::coming_events(node)[0]["reason"] == "reboot"
            })
            .await;
        assert!(!marks::is_cordoned(&shown));
    }
    estate.start_controller().await;

    let kill_the_leader = async {
        nodes[0]
            .wait_until("the first turn", marks::is_cordoned)
            .await;
        wait_for_event(
            &estate,
            "WaitingForTurn",
            "at the latest: other nodes go first",
        )
        .await;
        estate.start_controller().await;
    };
    let others = nodes
        .iter()
        .zip(&events)
        .filter(|(node, _)| node.name != blocked.name);
    let restarts = join_all(others.map(|(node, event)| restart_when_approved(node, event)));
    let (outages, ()) = tokio::join!(restarts, kill_the_leader);
    assert_one_at_a_time(outages);
    assert_eq!(*most_cordoned.1.lock().unwrap(), 1);
    assert!(site.impact("web", events[0].at).dark.is_zero());

    let waiting = blocked.get().await;
    assert_eq!(marks::turn(&waiting)["waitsFor"], "retry");
    assert!(!marks::is_cordoned(&waiting) && site.stops("vault").is_empty());
    wait_for_event(&estate, "TurnGivenUp", "could not be approved within 15s").await;
    let (_, metrics) = estate.controller().get("/metrics").await.unwrap();
    assert!(
        metrics.contains(r#"lastcall_controller_turn_waits{reason="retry"} 1"#),
        "{metrics}"
    );

    // The blocked node is not late either: it drains at its lead, with no turn and no controller.
    estate.kill_controller();
    blocked
        .imds
        .change(&events[1].id, Some(secs(20)), json!({}));
    let deadline = Instant::now() + secs(20);
    until("the blocked pod to be told to stop", secs(60), async || {
        !site.stops("vault").is_empty()
    })
    .await;
    assert!(site.stops("vault")[0].asked < deadline && blocked.imds.approvals().is_empty());
}

/// Keeps the greatest number of Nodes that were cordoned at once.
fn watch_cordons(estate: &Estate) -> (impl Sized + use<>, Arc<std::sync::Mutex<usize>>) {
    let most = Arc::new(std::sync::Mutex::new(0));
    let (shared, mut cordoned) = (Arc::clone(&most), std::collections::BTreeSet::new());
    let watch = estate.watch("/api/v1/nodes", move |_, node| {
        let name = node["metadata"]["name"].to_string();
        if marks::is_cordoned(&node) {
            cordoned.insert(name);
        } else {
            cordoned.remove(&name);
        }
        let mut most = shared.lock().unwrap();
        *most = cordoned.len().max(*most);
    });
    (watch, most)
}

#[tokio::test]
async fn control_plane_nodes_go_singly_and_the_vms_of_one_event_together() {
    let estate = estate(json!({"maxNodes": "100%"})).await;
    let site = estate.site("plane").await;
    let (members, pair) = tokio::join!(
        nodes(&site, 3, "node-role.kubernetes.io/control-plane"),
        nodes(&site, 2, "worker")
    );
    site.run([Workload::job("slow", 1).needs(secs(5)).prefer(&pair[1])])
        .await;

    let reboot = Event::new("Reboot", HOURS_AWAY);
    let shared = reboot
        .clone()
        .resources(&[&pair[0].vm, &pair[1].vm])
        .set(json!({"EventId": "shared"}));
    let restart = async |node: &Arc<Machine>, event: &Event| {
        restart_when_approved(node, &node.announce(event.clone())).await
    };
    let (singly, together) = tokio::join!(
        join_all(members.iter().map(|node| restart(node, &reboot))),
        join_all(pair.iter().map(|node| restart(node, &shared)))
    );
    assert_one_at_a_time(singly);
    wait_for_event(
        &estate,
        "WaitingForTurn",
        "1 of 3 members left, and a quorum needs 2",
    )
    .await;
    let drained = site.stops("slow")[0].asked + secs(5);
    assert!(together.iter().all(|(approved, _)| drained < *approved));
}
