//! What the controller's real token may and may not do to pods.

use lab::api::{JSON, MERGE_PATCH};
use lab::{secs, until};
use serde_json::{Value, json};

use super::policy::{allowed, refused};
use super::{NAMESPACE, installed};

const HASH: &str = "pod-template-hash";

#[tokio::test]
async fn the_controller_releases_and_puts_back_a_pod_and_changes_nothing_else() {
    let cluster = installed().await;
    let node = cluster.node().await;
    let token = cluster.token(NAMESPACE, "lastcall-controller", None).await;
    let controller = cluster.with_token(&token);
    let web = (node.pod("web").owner("ReplicaSet", "web-5d4f"))
        .label(HASH, "5d4f")
        .annotation("team", "shop");
    let db = node.pod("db").owner("StatefulSet", "db").label(HASH, "db");
    let owner_of = |pod: &lab::objects::Pod| pod.0["metadata"]["ownerReferences"][0].clone();
    let (replica_set, stateful_set) = (owner_of(&web), owner_of(&db));
    node.run([web, db, node.pod("bare")]).await;

    let patch = async |pod: &str, body: Value| {
        let path = node.pod_path(pod);
        controller.request("PATCH", &path, MERGE_PATCH, &body).await
    };
    let delete = async |pod: &str| {
        let path = node.pod_path(pod);
        (controller.request("DELETE", &path, JSON, &Value::Null)).await
    };
    let labels = |labels| json!({"metadata": {"labels": labels}});
    let notes = |annotations| json!({"metadata": {"annotations": annotations}});
    let owners = |owners| json!({"metadata": {"ownerReferences": owners}});
    let with = |owner: &Value, key: &str, value: Value| {
        let mut owner = owner.clone();
        owner[key] = value;
        owner
    };
    until("the policy to be in force", secs(60), async || {
        let path = format!("{}?dryRun=All", node.pod_path("bare"));
        let reply = controller.request("DELETE", &path, JSON, &Value::Null);
        reply.await.0 == 422
    })
    .await;

    let stranger = json!({"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"});
    let image = json!({"spec": {"containers": [{"name": "main", "image": "other"}]}});
    for (body, why) in [
        (image, "nothing in a pod's spec"),
        (json!({"spec": {"activeDeadlineSeconds": 1}}), "spec"),
        (json!({"metadata": {"finalizers": ["a.b/c"]}}), "finalizer"),
        (notes(json!({"team": null})), "no annotation"),
        (notes(json!({"lastcall/phase": "high"})), "no annotation"),
        (labels(json!({"app": null})), "only remove the label"),
        (labels(json!({"role": "admin"})), "only remove the label"),
        (labels(json!({HASH: "77aa"})), "only remove the label"),
        (owners(json!(null)), "no owner"),
        (owners(json!([stranger])), "no owner"),
        (owners(json!([replica_set, stranger])), "no owner"),
        (
            owners(json!([with(&replica_set, "name", json!("bank-5d4f"))])),
            "no owner",
        ),
    ] {
        refused(patch("web", body).await, why);
    }
    let freed = owners(json!([with(&stateful_set, "controller", json!(false))]));
    refused(patch("db", freed).await, "no owner");
    let unlabelled = labels(json!({HASH: null}));
    refused(patch("db", unlabelled).await, "only remove the label");

    // The annotation alone does not make a pod a released one.
    for pod in ["web", "db", "bare"] {
        let told = json!({"lastcall/released": "{}", "lastcall/reason": "reboot", "lastcall/deadline": "soon"});
        refused(delete(pod).await, "delete only a pod that it has released");
        allowed(patch(pod, notes(told)).await);
        refused(delete(pod).await, "delete only a pod that it has released");
    }

    let release = json!({"metadata": {
        "labels": {HASH: null},
        "annotations": {"lastcall/released": "{}"},
        "ownerReferences": [with(&replica_set, "controller", json!(false))],
    }});
    let put_back = json!({"metadata": {
        "labels": {HASH: "5d4f"},
        "annotations": {"lastcall/released": null},
        "ownerReferences": [replica_set],
    }});
    allowed(patch("web", release.clone()).await);
    let another = labels(json!({HASH: "77aa"}));
    refused(patch("web", another).await, "put back that of");
    allowed(patch("web", put_back).await);
    allowed(patch("web", release).await);
    allowed(delete("web").await);
}
