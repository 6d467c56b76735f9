//! Anyone who may create a Service or a PodDisruptionBudget chooses a selector that the agent reads.

use lab::imds::Event;
use lab::{Cluster, Controllers, Lastcall, secs, until};
use serde_json::{Map, json};

#[tokio::test]
async fn a_drain_goes_on_beside_selectors_that_are_far_past_the_limit() {
    let cluster = Cluster::start(Controllers::None).await;
    let node = cluster.node().await;
    node.run([node.pod("web"), node.pod("db").priority(1000)])
        .await;
    let metadata = json!({"name": "huge", "namespace": node.namespace});
    let labels: Map<_, _> = (0..20_000).map(|n| (format!("k{n}"), json!("v"))).collect();
    let values: Vec<_> = (0..120_000).map(|n| n.to_string()).collect();
    let set = json!({"key": "app", "operator": "In", "values": values});
    cluster
        .create(json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata,
            "spec": {"minAvailable": 1, "selector": {"matchExpressions": [set]}},
        }))
        .await;
    cluster
        .create(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": metadata,
            "spec": {
                "type": "LoadBalancer", "externalTrafficPolicy": "Local",
                "ports": [{"port": 80}], "selector": labels,
            },
        }))
        .await;
    let imds = node.imds();
    let _agent = Lastcall::new(
        env!("CARGO_BIN_EXE_lastcall"),
        &["agent", "--node", &node.name],
    )
    .kubeconfig(cluster.kubeconfig())
    .imds(&imds)
    .config("ack: {required: false}")
    .start()
    .await;

    imds.announce(Event::new("Redeploy", secs(600)));
    until("both pods to be stopped", secs(60), async || {
        node.kubelet.stops().len() == 2
    })
    .await;
    let [web, db] = ["web", "db"].map(|pod| node.kubelet.stop_of(pod).unwrap());
    assert!(web.asked <= db.asked);
}
