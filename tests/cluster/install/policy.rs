//! What an agent's real token may and may not do.

use lab::api::{JSON, MERGE_PATCH};
use lab::{Api, TestNode};
use serde_json::{Value, json};

use super::{NAMESPACE, agent_token, installed};

const DRAINING: &str = "cloudprovider.azure.microsoft.com/draining";
const STRATEGIC: &str = "application/strategic-merge-patch+json";

async fn agent_on_a_node() -> (Api, TestNode) {
    let cluster = installed().await;
    let node = cluster.node_with(|node| {
        node.label("pool", "web")
            .label("node-role.kubernetes.io/worker", "")
            .annotation("lastcall/ack", "from the controller")
            .set(json!({"spec": {"taints": [dedicated()]}}))
    });
    let node = node.await;
    (cluster.with_token(&agent_token(cluster, &node).await), node)
}

fn dedicated() -> Value {
    json!({"key": "dedicated", "value": "web", "effect": "NoSchedule"})
}

#[track_caller]
pub fn allowed((status, reply): (u16, Value)) {
    assert!((200..300).contains(&status), "{status} {reply}");
}

/// Asserts a refusal by the rule whose message has `why`, and not by an error in the policy.
#[track_caller]
pub fn refused((status, reply): (u16, Value), why: &str) {
    let message = reply["message"].as_str().unwrap_or_default();
    assert!(
        matches!(status, 403 | 422) && message.contains(why),
        "wanted {why:?}, got {status} {reply}"
    );
}

#[tokio::test]
async fn an_agent_marks_and_restores_its_own_node_and_changes_nothing_else() {
    let (agent, node) = agent_on_a_node().await;
    let other = installed().await.node().await;
    let own = node.path();
    let patch = async |path: &str, body| agent.request("PATCH", path, MERGE_PATCH, &body).await;
    let labels = |labels| json!({"metadata": {"labels": labels}});
    let notes = |annotations| json!({"metadata": {"annotations": annotations}});
    let taints = |taints| json!({"spec": {"taints": taints}});

    let mark = json!({
        "metadata": {
            "labels": {
                DRAINING: "reboot", "example.com/going": "yes", "example.com/web": "no",
                "topology.scs.community/host-id": "h1",
            },
            "annotations": {"lastcall/notice": "{}", "lastcall/events": "{}", "lastcall/host-moved": "now"},
        },
        "spec": {"unschedulable": true, "taints": [dedicated(), {"key": DRAINING, "effect": "NoSchedule"}]},
    });
    allowed(patch(&own, mark).await);

    let cordon = json!({"spec": {"unschedulable": true}});
    refused(patch(&other.path(), cordon).await, "only its own Node");
    let no_execute = json!([dedicated(), {"key": DRAINING, "effect": "NoExecute"}]);
    let owner = json!([{"apiVersion": "v1", "kind": "Namespace", "name": "a", "uid": "1"}]);
    for (body, why) in [
        (notes(json!({"lastcall/ack": "forged"})), "the ack is"),
        (notes(json!({"lastcall/ack": null})), "the ack is"),
        (notes(json!({"lastcall/holds": "{}"})), "so are the holds"),
        (notes(json!({"lastcall/turn": "{}"})), "no annotation but"),
        (notes(json!({"other": "x"})), "no annotation but"),
        (labels(json!({"pool": "gpu"})), "set only its own labels"),
        (labels(json!({"pool": null})), "remove only the labels"),
        (taints(json!(null)), "only its own NoSchedule taint"),
        (taints(no_execute), "only its own NoSchedule taint"),
        (
            json!({"spec": {"podCIDR": "10.1.0.0/24", "podCIDRs": ["10.1.0.0/24"]}}),
            "but the cordon",
        ),
        (json!({"metadata": {"ownerReferences": owner}}), "no owner"),
    ] {
        refused(patch(&own, body).await, why);
    }
    let status = format!("{own}/status");
    refused(patch(&status, json!({})).await, "cannot patch");

    // A label that an earlier config added can go. Naming a reserved one does not help.
    let added = json!({"added": {"labels": {"pool": "web", "node-role.kubernetes.io/worker": ""}}});
    allowed(patch(&own, notes(json!({"lastcall/notice": added.to_string()}))).await);
    let role = labels(json!({"node-role.kubernetes.io/worker": null}));
    refused(patch(&own, role).await, "remove only the labels");
    let restore = json!({
        "metadata": {"labels": {DRAINING: null, "pool": null}, "annotations": {"lastcall/notice": null}},
        "spec": {"unschedulable": null, "taints": [dedicated()]},
    });
    allowed(patch(&own, restore).await);
}

#[tokio::test]
async fn an_agent_stops_only_its_own_pods_except_by_eviction() {
    let (agent, node) = agent_on_a_node().await;
    let other = installed().await.node().await;
    node.run([node.pod("a"), node.pod("b")]).await;
    other.run([other.pod("a")]).await;
    let status = async |node: &TestNode, body: Value| {
        let path = format!("{}/status", node.pod_path("a"));
        agent.request("PATCH", &path, STRATEGIC, &body).await
    };
    let condition = |kind| json!({"status": {"conditions": [{"type": kind, "status": "True"}]}});
    let delete = async |node: &TestNode| {
        agent
            .request("DELETE", &node.pod_path("a"), JSON, &Value::Null)
            .await
    };
    let evict = async |node: &TestNode, name: &str| {
        let body =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let path = format!("{}/eviction", node.pod_path(name));
        agent.request("POST", &path, JSON, &body).await
    };

    let elsewhere = "only the pods on its own node";
    refused(delete(&other).await, elsewhere);
    refused(
        status(&other, condition("DisruptionTarget")).await,
        elsewhere,
    );
    for body in [
        condition("Gate"),
        json!({"status": {"phase": "Failed"}}),
        json!({"metadata": {"labels": {"app": "bank"}}}),
    ] {
        refused(status(&node, body).await, "but the DisruptionTarget");
    }
    let ready = |value, reason| json!({"status": {"conditions": [{"type": "Ready", "status": value, "reason": reason}]}});
    let withdrawn = ready("False", "WithdrawnByLastcall");
    refused(status(&other, withdrawn.clone()).await, elsewhere);
    allowed(status(&node, withdrawn.clone()).await);
    allowed(status(&node, ready("True", "")).await);
    allowed(status(&node, condition("lastcall/serving")).await);
    // The agent cannot overrule a failing probe, even by way of a withdrawal.
    let failing =
        json!({"status": {"conditions": [{"type": "ContainersReady", "status": "False"}]}});
    let path = format!("{}/status", node.pod_path("a"));
    allowed(
        installed()
            .await
            .request("PATCH", &path, STRATEGIC, &failing)
            .await,
    );
    allowed(status(&node, withdrawn).await);
    refused(
        status(&node, ready("True", "")).await,
        "may make a pod Ready only",
    );
    allowed(status(&node, condition("DisruptionTarget")).await);
    allowed(delete(&node).await);
    allowed(evict(&node, "b").await);
    // The limit that docs/security.md states.
    allowed(evict(&other, "a").await);
}

#[tokio::test]
async fn an_agent_announces_no_other_nodes_eviction_and_reads_no_secret() {
    let (agent, node) = agent_on_a_node().await;
    let record = async |namespace: &str, about: Value| {
        let body =
            json!({"metadata": {"generateName": "e-"}, "involvedObject": about, "reason": "Test"});
        let path = format!("/api/v1/namespaces/{namespace}/events");
        agent.request("POST", &path, JSON, &body).await
    };
    allowed(record("default", json!({"kind": "Node", "name": node.name})).await);
    let pod = json!({"kind": "Pod", "name": "a", "namespace": node.namespace});
    allowed(record(&node.namespace, pod).await);
    let another = json!({"kind": "Node", "name": "another"});
    refused(record("default", another).await, "its own Node");

    let secrets = format!("/api/v1/namespaces/{NAMESPACE}/secrets");
    let reply = agent.request("GET", &secrets, JSON, &Value::Null).await;
    refused(reply, "cannot list");
}
