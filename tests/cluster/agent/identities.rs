//! Whole drains under each identity that an agent may have, and under one that lacks a permission.

use lab::imds::Event;
use lab::objects::Node;
use lab::{Cluster, Controllers, Lastcall, eventually, marks, secs, until};
use serde_json::{Value, json};

use super::rig::*;
use crate::install::{self, NAMESPACE};

#[tokio::test]
async fn the_chart_schedules_an_agent_on_an_odd_node_and_it_drains_with_the_real_controller() {
    let cluster = Cluster::start(Controllers::All).await;
    install::install(&cluster, &[]).await;
    let taints =
        ["NoSchedule", "NoExecute"].map(|e| json!({"key": "example.com/gpu", "effect": e}));
    let odd = |node: Node| {
        let node = node.label("kubernetes.io/hostname", "something-else");
        node.set(json!({"spec": {"taints": taints}}))
    };
    let node = cluster.node_with(odd).await;
    let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    node.run([node.pod("web").set(tolerant)]).await;
    let path = format!(
        "/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app.kubernetes.io/component=agent&fieldSelector=spec.nodeName={}",
        node.name
    );
    let pod = eventually("an agent pod", SOON, async || {
        cluster.list(&path).await.pop()
    })
    .await;
    let env = pod["spec"]["containers"][0]["env"].as_array().unwrap();
    let name = env.iter().find(|var| var["name"] == "NODE_NAME").unwrap();
    assert_eq!(name["valueFrom"]["fieldRef"]["fieldPath"], "spec.nodeName");

    let start = async |args: &[&str], account, pod| {
        let token = cluster.token(NAMESPACE, account, pod).await;
        Lastcall::new(BINARY, args).kubeconfig(cluster.kubeconfig_for_token(&token))
    };
    let controller = start(
        &["controller", "-n", NAMESPACE],
        "lastcall-controller",
        None,
    )
    .await;
    let _controller = controller.start().await;
    let imds = node.imds();
    let agent = start(
        &["agent"],
        "lastcall-agent",
        pod["metadata"]["name"].as_str(),
    )
    .await;
    let agent = agent.env("NODE_NAME", &node.name).imds(&imds);
    let agent = agent.config("ack: {holdPods: all}").start().await;

    let event = imds.announce(Event::new("Terminate", secs(600)));
    eventually("the approval", SOON, async || imds.approvals().pop()).await;
    assert_eq!(node.kubelet.stop_of("web").unwrap().exit_code, Some(0));
    assert!(marks::is_acked(&node.get().await));
    imds.remove(&event.id);
    let unmarked = async || marks::is_unmarked(&node.get().await);
    until("every mark to go", SOON, unmarked).await;
    assert_eq!(lines_with(&agent, "forbidden"), 0);
}

#[tokio::test]
async fn a_kubelets_identity_drains_overrides_and_restores_without_the_taint_it_is_refused() {
    let rig = Rig::new().await;
    let guarded = rig.node.pod("guarded").grace(600);
    let db = rig.node.pod("db").claim("data", secs(1));
    rig.node.run([guarded, db]).await;
    rig.node.budget("guarded", 1).await;
    let exclude = "node.kubernetes.io/exclude-from-external-load-balancers";
    let config = format!("{NO_ACK}taint: true\nextraLabels: {{{exclude}: 'true'}}");
    let kubeconfig = rig.cluster.kubeconfig_for_kubelet(&rig.node.name).await;
    let agent = rig.command(&config).kubeconfig(kubeconfig).start().await;
    let event = rig.preempt(40);

    rig.ended("guarded").await;
    let progress = rig.ends_unclean("/guarded").await;
    assert_eq!(progress["problems"].as_array().unwrap().len(), 1);
    agent.wait_for_log("going on without `taint`", SOON).await;
    let node = rig.node.get().await;
    assert!(marks::is_cordoned(&node) && node["spec"]["taints"].is_null());
    // This label is what takes the node out of the pools, and a kubelet may write it.
    assert_eq!(node["metadata"]["labels"][exclude], "true");
    rig.imds.remove(&event.id);
    assert!(marks::is_unmarked(&rig.restored().await));
    for write in ["cannot record Events", "cannot set DisruptionTarget"] {
        let refused = |line: &str| line.contains(write) && line.contains("forbidden");
        assert!(!agent.output().lines().any(refused));
    }
}

/// The kubeconfig of a user who may do everything to `resources`, and nothing else.
pub async fn allowed_only(rig: &Rig, resources: Value) -> std::path::PathBuf {
    let (name, group) = (&rig.node.name, "rbac.authorization.k8s.io");
    let object = |kind| json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": name}});
    let (mut role, mut binding) = (object("ClusterRole"), object("ClusterRoleBinding"));
    role["rules"] = json!([{"apiGroups": [""], "resources": resources, "verbs": ["*"]}]);
    binding["roleRef"] = json!({"apiGroup": group, "kind": "ClusterRole", "name": name});
    binding["subjects"] = json!([{"apiGroup": group, "kind": "User", "name": name}]);
    rig.cluster.create(role).await;
    rig.cluster.create(binding).await;
    rig.cluster.kubeconfig_for_user(name, &[]).await
}

#[tokio::test]
async fn pods_that_may_not_be_read_are_never_reported_as_drained() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web").needs(secs(8))]).await;
    let kubeconfig = allowed_only(&rig, json!(["nodes", "services", "events"])).await;
    let agent = rig.command(NO_ACK).kubeconfig(kubeconfig).spawn();
    let line = agent.wait_for_log("reading pods", SOON).await;
    assert_has(&line.text, r#"cannot list resource "pods""#);
    assert_has(&line.text, "RBAC");
    assert_eq!(code(&agent, "/readyz").await, 503);
    rig.announce("Terminate", 12);
    rig.ends_unclean("cannot list resource").await;
    assert_eq!(rig.imds.approvals().len(), 0);
}

#[tokio::test]
async fn a_missing_permission_to_evict_is_named_and_the_pod_is_still_stopped() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    let kubeconfig = allowed_only(&rig, json!(["nodes", "pods"])).await;
    let agent = rig.command(NO_ACK).kubeconfig(kubeconfig).start().await;
    rig.preempt(20);
    agent.wait_for_log("pods/eviction", SOON).await;
    assert_eq!(rig.ended("web").await.exit_code, Some(0));
    rig.ends_unclean("RBAC").await;
}
