//! The chart's placeholder pods, under the real scheduler.

use lab::api::is_ready;
use lab::objects::Pod;
use lab::{Cluster, Controllers, Lastcall, secs, until};
use serde_json::json;

use super::install;

const PLACEHOLDERS: &str =
    "/api/v1/namespaces/lastcall/pods?labelSelector=app.kubernetes.io/component=spare-room";

#[tokio::test]
async fn a_placeholder_gives_its_room_to_a_workload_at_once() {
    let cluster = Cluster::start(Controllers::All).await;
    let node = cluster.node().await;
    let on_the_node = format!(
        r#"spareRoom.nodeSelector={{"kubernetes.io/hostname":"{}"}}"#,
        node.name
    );
    let values = [
        &on_the_node,
        "spareRoom.replicas=1",
        r#"spareRoom.size={"cpu":"60"}"#,
        "controller.enabled=false",
    ];
    install(&cluster, &values).await;
    until("the placeholder to run", secs(60), async || {
        let pods = cluster.list(PLACEHOLDERS).await;
        (pods.iter()).any(|pod| is_ready(pod) && pod["spec"]["nodeName"] == node.name)
    })
    .await;
    let placeholder = cluster.list(PLACEHOLDERS).await.remove(0);

    let container =
        json!({"name": "main", "image": "workload", "resources": {"requests": {"cpu": "60"}}});
    let large =
        Pod::new(&node.namespace, "large").set(json!({"spec": {"containers": [container]}}));
    node.run([large]).await;
    let name = placeholder["metadata"]["name"].as_str().unwrap();
    let stop = node.kubelet.wait_asked(name, secs(10)).await;
    assert_eq!(stop.grace, 0);

    // The placeholder's own command line keeps running.
    let command = placeholder["spec"]["containers"][0]["args"][0].as_str();
    let pause = Lastcall::new(env!("CARGO_BIN_EXE_lastcall"), &[command.unwrap()]).spawn();
    tokio::time::sleep(secs(1)).await;
    assert!(pause.is_running(), "{}", pause.output());
}
