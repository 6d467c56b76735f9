//! What a Kubernetes node can have wrong, tried with the chart's own identity where that serves.

use std::path::Path;

use lab::{ApiProxy, Lastcall, TestNode, millis};
use serde_json::json;

use super::{Machine, expect, mentions};
use crate::install::{agent_token, installed};

const NO_ACK: &str = "ack: {required: false}\n";

fn doctor(machine: &Machine, node: &str, kubeconfig: &Path, config: &str) -> Lastcall {
    let doctor = machine.lastcall(&["doctor"], config);
    doctor.env("NODE_NAME", node).kubeconfig(kubeconfig)
}

async fn protected() -> (TestNode, Machine, zbus::OwnedFd) {
    let node = installed().await.node().await;
    let machine = Machine::new(&node.vm).await;
    let lock = machine.lock("lastcall").await;
    (node, machine, lock)
}

#[tokio::test]
async fn permissions_and_admission() {
    let cluster = installed().await;
    let (node, machine, _lock) = protected().await;
    let run = |kubeconfig: &Path, more: &str| {
        doctor(&machine, &node.name, kubeconfig, &format!("{NO_ACK}{more}"))
    };
    let agent = cluster.kubeconfig_for_token(&agent_token(cluster, &node).await);
    let report = expect(run(&agent, "taint: true"), &[]).await;
    assert_eq!(report["seen"]["controller"], "none");
    let report = expect(run(&agent, "extraLabels: {unlisted: x}"), &["mark-refused"]).await;
    mentions(&report, "admissionPolicy.extraLabels");

    let kubelet = cluster.kubeconfig_for_kubelet(&node.name).await;
    expect(run(&kubelet, ""), &[]).await;
    expect(run(&kubelet, "taint: true"), &["mark-refused"]).await;

    let nobody = cluster.kubeconfig_for_user("nobody", &[]).await;
    let report = expect(run(&nobody, ""), &["permission-missing"]).await;
    mentions(&report, "create pods/eviction");
    assert!(lab::marks::is_unmarked(&node.get().await));
}

#[tokio::test]
async fn the_wrong_node_or_no_api_server() {
    let cluster = installed().await;
    let (node, machine, _lock) = protected().await;
    let admin = cluster.kubeconfig();
    let other = cluster.node().await;
    expect(
        doctor(&machine, &other.name, &admin, NO_ACK),
        &["vm-name-mismatch"],
    )
    .await;
    expect(
        doctor(&machine, "typo", &admin, NO_ACK),
        &["node-not-found"],
    )
    .await;
    let proxy = ApiProxy::start(cluster);
    proxy.cut_off();
    let cut_off = doctor(&machine, &node.name, &proxy.kubeconfig(), NO_ACK);
    expect(cut_off, &["api-unreachable"]).await;
}

#[tokio::test]
async fn rival_drainers() {
    let cluster = installed().await;
    let (node, machine, _lock) = protected().await;
    let agent = cluster.kubeconfig_for_token(&agent_token(cluster, &node).await);
    node.run([node.pod("kured").label("name", "kured")]).await;
    let aks = json!({"metadata": {"labels": {"kubernetes.azure.com/cluster": "MC_lab", "karpenter.sh/capacity-type": "spot"}}});
    cluster.patch(&node.path(), aks).await;
    let doctor = doctor(&machine, &node.name, &agent, NO_ACK);
    expect(doctor, &["aks-auto-drain", "karpenter-repair", "kured"]).await;
}

#[tokio::test]
async fn a_controller_is_alive_while_its_lease_is_renewed_whatever_the_clocks_say() {
    let cluster = installed().await;
    let (node, machine, _lock) = protected().await;
    let run = || {
        doctor(&machine, &node.name, &cluster.kubeconfig(), "{}")
            .env("POD_NAMESPACE", &node.namespace)
    };
    let renew = async |tick: u32| {
        cluster.apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "lastcall-controller", "namespace": node.namespace},
            "spec": {"holderIdentity": "one", "renewTime": format!("2020-01-01T00:00:00.{tick:06}Z")},
        })).await;
    };
    mentions(&expect(run(), &["no-controller"]).await, "no Lease");
    renew(0).await;
    mentions(&expect(run(), &["no-controller"]).await, "nobody renews");

    let leader = async {
        for tick in 1..120 {
            renew(tick).await;
            tokio::time::sleep(millis(500)).await;
        }
    };
    tokio::select! {
        report = expect(run(), &[]) => assert_eq!(report["seen"]["controller"], "one"),
        () = leader => panic!("doctor did not end"),
    }
}

#[tokio::test]
async fn other_clouds() {
    use lab::cloud::{Cloud, Provider};

    let cluster = installed().await;
    let gce = Cloud::start(Provider::Gce);
    let id = json!({"spec": {"providerID": Provider::Gce.provider_id()}});
    let node = cluster
        .node_with(|node| node.set(id).label("cloud.google.com/gke-nodepool", "spot"))
        .await;
    let machine = Machine::new(&node.vm).await;
    let _locks = [
        machine.lock("lastcall").await,
        machine.lock("kubelet").await,
    ];
    let config =
        format!("{NO_ACK}recovery: {{mode: fence}}\nevents: {{reboot: {{approve: turn}}}}");
    let run = |cloud| doctor(&machine, &node.name, &cluster.kubeconfig(), &config).cloud(cloud);
    let report = expect(run(&gce), &["needs-azure", "gke-graceful-shutdown"]).await;
    mentions(&report, "`approve`, `recovery.mode: fence`");
    assert_eq!(
        (&report["seen"]["cloud"], &report["seen"]["vm"]),
        (&json!("gce"), &json!("lab-spot-1"))
    );

    let aws = Cloud::start(Provider::Aws);
    aws.fail("events/maintenance/scheduled", Some(403));
    expect(
        run(&aws),
        &["imds-unreachable", "needs-azure", "gke-graceful-shutdown"],
    )
    .await;
}
