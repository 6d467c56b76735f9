//! The same node on AWS and on Google Cloud.

use lab::cloud::Provider;
use lab::stage::Stage;
use lab::{eventually, marks, secs};

async fn is_restored_and_then_drained_in_order(provider: Provider) {
    let (stage, cloud) = Stage::start_on(crate::lastcall(), provider).await;
    assert_eq!(stage.drain_and_restore(&cloud).await, "redeploy");
    let (low, high) = (
        stage.workloads.pod("low", secs(7)),
        stage.workloads.pod("high", secs(1)),
    );
    stage.run([low, high.priority(1000)]).await;

    let event = cloud.preempt();
    if provider == Provider::Gce {
        stage.vm.press_power_button().await;
    }
    let is_over = |node: &_| marks::notice(node)["progress"]["outcome"] == "clean";
    let (over, node) = eventually("the drain", secs(60), async || {
        stage.node_when(event.at, is_over)
    })
    .await;
    let [low, high] =
        ["low", "high"].map(|name| stage.workloads.report(name).times_since(event.at));
    println!("low {low:.1?}, high {high:.1?}");
    assert!(low.end < high.start && over < event.deadline);
    assert!(
        marks::label(&node) == Some("spot-eviction") && marks::is_acked(&node),
        "{node}"
    );
    if provider == Provider::Gce {
        assert!(stage.vm.wait_shutdown_began(secs(60)).await > event.at + high.end);
    }
    assert!(stage.imds.requests().is_empty() && cloud.requests("/metadata/").is_empty());
}

#[tokio::test]
async fn aws() {
    is_restored_and_then_drained_in_order(Provider::Aws).await;
}

#[tokio::test]
async fn gce() {
    is_restored_and_then_drained_in_order(Provider::Gce).await;
}
