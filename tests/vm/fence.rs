//! The VM is killed in mid-drain and fenced, and then boots again. Its pod has no disk, since the VM
//! has no CSI driver: the cluster tier shows the disk's move.

use std::time::Instant;

use lab::api::is_ready;
use lab::cloud_provider::{CloudProvider, OUT_OF_SERVICE, has_taint};
use lab::imds::Event;
use lab::kubelet::Kubelet;
use lab::objects::{Node, system_uuid};
use lab::stage::{AZURE_NAME, NODE, Stage};
use lab::vm_loss::{FENCE, Fences, KNOWN_VM, annotation, fence_config};
use lab::{Arm, marks, secs, until};
use serde_json::json;

#[tokio::test]
async fn a_killed_vm_gives_up_its_stateful_pod_and_returns_to_service() {
    let arm = Arm::start().await;
    arm.add_vm(AZURE_NAME);
    arm.change_vm(AZURE_NAME, |vm| vm.id = system_uuid(NODE));
    let mut stage = Stage::start_with(crate::lastcall(), fence_config(&arm), Some(arm)).await;
    let (cluster, arm) = (&stage.cluster, stage.arm.as_ref().unwrap());
    let _provider = CloudProvider::start(cluster, arm, "kubernetes.io/os=linux", secs(5));
    let fences = Fences::watch(cluster, NODE);

    let labels = json!({"app": "db"});
    let pod = stage.workloads.pod("db", secs(600));
    let template = json!({"metadata": {"labels": labels}, "spec": pod.0["spec"]});
    let set = json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet",
        "metadata": {"name": "db", "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    cluster.create(set).await;
    stage.workloads.wait_running("db", secs(180)).await;
    assert!(annotation(&stage.node().await, KNOWN_VM).is_some());
    // The label keeps the agent's DaemonSet off this stand-in.
    let spare = Node::new("spare").label("kubernetes.io/os", "none");
    cluster.create(spare).await;
    let _kubelet = Kubelet::start(cluster, "spare");

    let event = stage.imds.announce(Event::new("Preempt", secs(30)));
    until("the pod's SIGTERM", secs(30), async || {
        stage.workloads.report("db").sigterm.is_some()
    })
    .await;
    stage.vm.kill();
    let went = Instant::now();
    arm.change_vm(AZURE_NAME, |vm| vm.settle("deallocated"));
    until("the pod to be Ready elsewhere", secs(45), async || {
        let pod = cluster
            .try_get("/api/v1/namespaces/default/pods/db-0")
            .await;
        pod.is_some_and(|pod| is_ready(&pod) && pod["spec"]["nodeName"] == "spare")
    })
    .await;
    let since_proof = fences.proven().await.elapsed();
    println!(
        "Ready {since_proof:.1?} after the proof, and {:.1?} after the kill",
        went.elapsed()
    );
    assert!(since_proof < secs(10));
    let node = stage.node().await;
    assert!(has_taint(&node, OUT_OF_SERVICE) && marks::is_cordoned(&node));

    stage.imds.remove(&event.id);
    arm.change_vm(AZURE_NAME, |vm| vm.settle("running"));
    cluster.delete("/api/v1/nodes/spare").await;
    stage.boot_again().await;
    until("the node to be back in service", secs(120), async || {
        let node = stage.node().await;
        let is_marked = marks::is_cordoned(&node) || marks::label(&node).is_some();
        annotation(&node, FENCE).is_none() && !has_taint(&node, OUT_OF_SERVICE) && !is_marked
    })
    .await;
    stage.run([stage.workloads.pod("after", secs(1))]).await;
}
