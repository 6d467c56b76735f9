//! The Node's host id, when Azure moves the VM.

use lab::imds::Event;
use serde_json::{Value, json};

use super::rig::*;

const HOST_ID: &str = "topology.scs.community/host-id";
const MOVED: &str = "lastcall/host-moved";

fn migration() -> Event {
    let why =
        "Virtual machine is being paused because of a memory-preserving Live Migration operation.";
    Event::started("Freeze").set(json!({"Description": why}))
}

fn moved(node: &Value) -> Option<Value> {
    serde_json::from_str(node["metadata"]["annotations"][MOVED].as_str()?).ok()
}

#[tokio::test]
async fn on_a_dedicated_host_the_label_follows_the_vm() {
    let rig = Rig::new().await;
    let put_on = |host: &str| {
        let id = format!(
            "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/hostGroups/all/hosts/{host}"
        );
        rig.imds.set_compute(json!({"host": {"id": id}}));
    };
    let labelled = async |host| {
        rig.node_where(host, |node| node["metadata"]["labels"][HOST_ID] == host)
            .await
    };
    put_on("Host-1");
    let agent = rig.agent("").await;
    labelled("host-1").await;
    let event = rig.imds.announce(migration());
    agent.wait_for_log("Freeze Started", SOON).await;
    put_on("Host-2");
    rig.imds.remove(&event.id);
    assert_eq!(moved(&labelled("host-2").await), None);
}

#[tokio::test]
async fn elsewhere_a_move_is_recorded_and_a_mere_pause_or_a_cancelled_move_is_not() {
    let rig = Rig::with_node(|node| node.label(HOST_ID, "rack-7")).await;
    let _agent = rig.agent(NO_ACK).await;
    rig.imds.announce(Event::started("Freeze"));
    let cancelled = rig.announce("Redeploy", 86_400);
    rig.settle().await;
    rig.imds.remove(&cancelled.id);
    rig.settle().await;
    assert_eq!(moved(&rig.node.get().await), None);

    let event = rig.imds.announce(migration());
    let node = rig.node_where("the move", |n| moved(n).is_some()).await;
    let record = moved(&node).unwrap();
    assert_eq!(
        [&record["hostId"], &record["eventId"]],
        ["rack-7", &event.id]
    );
    assert_eq!(node["metadata"]["labels"][HOST_ID], "rack-7");
}

#[tokio::test]
async fn a_redeploy_that_no_agent_saw_start_is_recorded_after_the_boot() {
    let rig = Rig::with_node(|node| node.label(HOST_ID, "rack-7")).await;
    let agent = rig.agent(NO_ACK).await;
    let event = rig.announce("Redeploy", 600);
    rig.ends_clean().await;
    agent.kill();
    rig.imds.remove(&event.id);
    let _agent = rig.command_after_boot(lab::secs(40), NO_ACK).start().await;
    let node = rig.node_where("the move", |n| moved(n).is_some()).await;
    assert_eq!(moved(&node).unwrap()["hostId"], "rack-7");
}
