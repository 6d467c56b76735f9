//! The last backend of a pool is the node that will last.

use super::*;

#[tokio::test]
async fn a_node_labelled_by_hand_returns_for_one_that_is_evicted() {
    let (rig, arm) = Rig::with_pair().await;
    let _controller = rig.balancing(&arm, json!({})).start().await;
    let label = json!({"metadata": {"labels": {marks::DRAINING: "maintenance"}}});
    rig.patch("a", label).await;
    assert_eq!(rig.ack("a", "manual").await["result"], "down");

    rig.set_notice("b", notice("evicted")).await;
    assert_eq!(rig.ack("b", "evicted").await["result"], "down");
    assert_eq!(arm.down(PAIR), ["b"]);
    assert_eq!(rig.ack("a", "manual").await["result"], "skipped");
}
