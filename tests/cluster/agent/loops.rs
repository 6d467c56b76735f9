//! Pods that come back to the node, with the real controller manager and scheduler.

use lab::api::is_ready;
use lab::imds::Event;
use lab::{ApiProxy, Cluster, Controllers, Lastcall, TestNode, secs, until};
use serde_json::{Value, json};

use super::rig::*;

/// Runs a one-replica Deployment whose pods have this in their spec.
async fn deploy(cluster: &Cluster, node: &TestNode, mut spec: Value) {
    spec["containers"] = json!([{"name": "main", "image": "workload"}]);
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    cluster
        .create(json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"name": "web", "namespace": node.namespace},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        }))
        .await;
    let pods = format!("/api/v1/namespaces/{}/pods", node.namespace);
    until("a Ready pod", SOON, async || {
        cluster.list(&pods).await.iter().any(is_ready)
    })
    .await;
    node.run([node.pod("later").priority(1000)]).await;
}

#[tokio::test]
async fn a_workload_that_comes_back_is_stopped_once() {
    let cluster = Cluster::start(Controllers::All).await;
    let check = async |is_pinned: bool| {
        let node = cluster.node().await;
        let proxy = ApiProxy::start(&cluster);
        if is_pinned {
            deploy(&cluster, &node, json!({"nodeName": node.name})).await;
        } else {
            let selector = json!({"kubernetes.io/hostname": node.name});
            deploy(&cluster, &node, json!({"nodeSelector": selector})).await;
            proxy.fail("PATCH", "/nodes/", 403, usize::MAX);
        }
        let imds = node.imds();
        let agent = Lastcall::new(BINARY, &["agent", "--node", &node.name]);
        let agent = agent.kubeconfig(proxy.kubeconfig()).imds(&imds);
        let _agent = agent.config(NO_ACK).start().await;
        imds.announce(Event::new("Reboot", secs(600)).by_user());
        node.kubelet.wait_ended("later", SOON).await;
        imds.wait_polls(5).await;
        assert_eq!(node.kubelet.stops().len(), 2, "one of each workload");

        // Without the cordon the replacement is only waiting, and it goes once that is there.
        assert_eq!(imds.approvals().len(), usize::from(is_pinned));
        proxy.heal();
        until("the approval", SOON, async || !imds.approvals().is_empty()).await;
        assert_eq!(node.kubelet.stops().len(), if is_pinned { 2 } else { 3 });
    };
    tokio::join!(check(true), check(false));
}
