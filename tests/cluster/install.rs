//! The chart and the plain manifests, on a real API server.

mod controller_policy;
mod manifests;
mod policy;
mod spare_room;
mod uninstall;

use lab::api::MERGE_PATCH;
use lab::objects::Pod;
use lab::{Cluster, TestNode, secs, until};
use serde_json::json;
use tokio::sync::OnceCell;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/chart");
pub const NAMESPACE: &str = "lastcall";

/// Installs the chart, and waits until its policy is in force. Gives the notes.
pub async fn install(cluster: &Cluster, values: &[&str]) -> String {
    cluster.namespace(NAMESPACE).await;
    let mut args = vec!["install", "lastcall", CHART, "--namespace", NAMESPACE];
    args.extend(values.iter().flat_map(|value| ["--set-json", value]));
    let notes = cluster.helm(&args).await;
    let node = cluster.node().await;
    let unbound = cluster.with_token(&cluster.token(NAMESPACE, "lastcall-agent", None).await);
    until("the policy to be in force", secs(60), async || {
        let path = node.path();
        let patch = json!({});
        unbound.request("PATCH", &path, MERGE_PATCH, &patch).await.0 == 422
    })
    .await;
    cluster.delete(&node.path()).await;
    notes
}

/// The shared cluster, with the chart installed. No controller there makes pods of it.
pub async fn installed() -> &'static Cluster {
    static DONE: OnceCell<String> = OnceCell::const_new();
    let cluster = Cluster::shared().await;
    let values = [
        r#"config.loadBalancer.mode="excludeLabel""#,
        r#"config.extraLabels={"example.com/going":"yes"}"#,
        r#"config.nodeGroups=[{"name":"web","matchLabels":{"pool":"web"},"extraLabels":{"example.com/web":"no"}}]"#,
    ];
    DONE.get_or_init(|| install(cluster, &values)).await;
    cluster
}

/// Makes the agent's pod on `node`, as the DaemonSet would, and gives that pod's token.
pub async fn agent_token(cluster: &Cluster, node: &TestNode) -> String {
    let name = format!("agent-{}", node.name);
    let pod = Pod::new(NAMESPACE, &name)
        .on(&node.name)
        .label("app.kubernetes.io/name", "lastcall")
        .label("app.kubernetes.io/component", "agent")
        .set(json!({"spec": {"serviceAccountName": "lastcall-agent"}}));
    cluster.create(pod).await;
    cluster
        .token(NAMESPACE, "lastcall-agent", Some(&name))
        .await
}
