//! Events have no watch cache, so each list of them is a scan of etcd.

use lab::ApiProxy;

use super::*;

#[tokio::test]
async fn an_expired_watch_of_events_is_renewed_without_a_scan() {
    let (rig, _arm) = Rig::with_pair().await;
    let proxy = ApiProxy::start(&rig.cluster);
    let controller = rig.controller("one", &json!({}));
    let _controller = controller
        .kubeconfig(proxy.kubeconfig_for_token(&rig.token))
        .start()
        .await;
    let count = |is_watch| {
        let requests = proxy.requests("GET", "PreemptScheduled");
        requests
            .iter()
            .filter(|it| it.uri.contains("watch=true") == is_watch)
            .count()
    };
    lab::until("a watch", SOON, async || count(true) == 1).await;
    proxy.expire_watches();
    lab::until("a new watch", SOON, async || count(true) > 1).await;
    assert_eq!(count(false), 1);

    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "a", "namespace": "default"},
        "involvedObject": {"kind": "Node", "name": "a", "uid": rig.node("a").await["metadata"]["uid"]},
        "message": format!("Preempt Scheduled: {}.", in_seconds(30)),
        "reason": "PreemptScheduled", "type": "Warning", "lastTimestamp": lab::api::now(),
    });
    rig.cluster.create(event).await;
    lab::until("the ack", SOON, async || {
        marks::is_acked(&rig.node("a").await)
    })
    .await;
}
