//! The history under a wave and without the chart, and the limits of the rights that it needs.

use std::time::Instant;

use futures_util::{StreamExt, stream};
use lab::ApiProxy;
use lab::api::{JSON, MERGE_PATCH};
use lab::objects::Node;
use lastcall_core::history::{SHARD_BYTES, SHARDS};

use super::*;

const MAPS: &str = "/api/v1/namespaces/lastcall/configmaps";
const FORGED: &str = "shop/\u{1b}[2J\nforged";

async fn output(rig: &Rig, args: &[&str]) -> String {
    let command = Lastcall::new(env!("CARGO_BIN_EXE_lastcall"), args);
    let running = command.kubeconfig(rig.cluster.kubeconfig()).spawn();
    running.succeed(SOON).await
}

/// The size of each ConfigMap, and how many records there are in all.
async fn stored(rig: &Rig) -> (Vec<usize>, usize) {
    let path = format!("{MAPS}?labelSelector=app.kubernetes.io/component=history");
    let maps = rig.cluster.list(&path).await;
    let data = || maps.iter().filter_map(|map| map["data"].as_object());
    let bytes = |(key, value): (&String, &Value)| key.len() + value.as_str().unwrap().len();
    let sizes = data().map(|data| data.iter().map(bytes).sum()).collect();
    (sizes, data().map(|data| data.len()).sum())
}

async fn wait_stored(rig: &Rig, id: &str) {
    lab::until(&format!("{id} to be stored"), secs(60), async || {
        tokio::time::sleep(secs(1)).await;
        rig.cluster.get(MAPS).await.to_string().contains(id)
    })
    .await;
}

fn finished(id: &str) -> Value {
    let pod = |n| json!({"name": format!("shop/web-{n}"), "by": "request", "ending": "clean"});
    let items: Vec<_> = (0..10).map(pod).collect();
    with(
        notice(id),
        json!({"progress": {"outcome": "clean", "items": items}}),
    )
}

#[tokio::test]
async fn a_thousand_notices_stay_within_bounds_and_no_ack_waits_for_the_history() {
    const NODES: usize = 20;
    let rig = Rig::start().await;
    let name = |n| format!("n{n}");
    for n in 0..NODES {
        rig.cluster.create(Node::new(&name(n))).await;
    }
    let proxy = ApiProxy::start(&rig.cluster);
    let controller = (rig.controller("one", &json!({})))
        .kubeconfig(proxy.kubeconfig_for_token(&rig.token))
        .start()
        .await;
    rig.wait_leader("one").await;

    // The history cannot be written at first, and every notice is acked all the same.
    proxy.fail("PATCH", "/configmaps/", 503, 1);
    let start = Instant::now();
    let notices = async |n| {
        for round in 0..1000 / NODES {
            let id = format!("r{round}");
            rig.set_notice(&name(n), finished(&id)).await;
            rig.ack(&name(n), &id).await;
        }
    };
    stream::iter(0..NODES)
        .for_each_concurrent(None, notices)
        .await;
    let took = start.elapsed();
    rig.set_notice("n0", finished("the-last")).await;
    wait_stored(&rig, "the-last").await;

    let (sizes, records) = stored(&rig).await;
    assert_eq!(records, 500);
    assert!(sizes.len() <= SHARDS && sizes.iter().all(|size| *size <= SHARD_BYTES));
    let writes = proxy.requests("PATCH", "/configmaps/").len();
    assert!(writes < 500, "{writes} writes");
    let mean = metric(&controller, "ack_seconds_sum{result=\"skipped\"}").await / 1001.0;
    println!("1,000 notices in {took:.1?}: {writes} writes, sizes {sizes:?}, mean ack {mean:.3} s");
}

#[tokio::test]
async fn the_controller_writes_its_history_and_its_conditions_and_nothing_beside_them() {
    let rig = Rig::start().await;
    rig.cluster.create(Node::new("a")).await;
    rights(&rig).await;

    // Without the chart's ConfigMaps, and with the right to, it makes its own.
    let path = format!("{MAPS}?labelSelector=app.kubernetes.io/component=history");
    rig.cluster.delete(&path).await;
    let controller = rig
        .controller("one", &json!({}))
        .kubeconfig(rig.cluster.kubeconfig());
    let controller = controller.start().await;
    let items = json!([{"name": FORGED, "phase": FORGED, "note": FORGED}]);
    let draining = json!({"progress": {"phase": FORGED, "items": items}});
    rig.set_notice("a", with(notice("odd"), draining)).await;
    let mut texts = vec![
        output(&rig, &["status"]).await,
        output(&rig, &["status", "a"]).await,
    ];
    let items = json!([{"name": FORGED, "ending": "killed", "askedMs": 1}]);
    let over = json!({"progress": {"outcome": "unclean", "problems": [FORGED], "items": items}});
    rig.set_notice("a", with(notice("odd"), over)).await;
    wait_stored(&rig, "a_odd").await;
    texts.push(output(&rig, &["history"]).await);
    texts.push(output(&rig, &["history", "--id", "odd"]).await);
    for text in texts {
        let is_forged = text.contains('\u{1b}') || text.contains("\nforged");
        assert!(text.contains(r"\u{1b}[2J\nforged") && !is_forged, "{text}");
    }
    assert!(
        !controller
            .get("/metrics")
            .await
            .unwrap()
            .1
            .contains("forged")
    );

    // With no controller, a restore removes the conditions.
    let has_conditions = async || {
        rig.node("a").await["status"]
            .to_string()
            .contains("Drained")
    };
    lab::until("the conditions", SOON, &has_conditions).await;
    controller.kill();
    output(&rig, &["restore", "a"]).await;
    assert!(!has_conditions().await);
}

async fn rights(rig: &Rig) {
    let api = rig.cluster.with_token(&rig.token);
    let config = json!({"data": {"config.yaml": "margin: 9s"}});
    let code = async |method, path: &str, kind, body: &Value| {
        api.request(method, path, kind, body).await.0
    };
    let own = format!("{MAPS}/lastcall-history-{}", SHARDS - 1);
    lab::until("the role to be in force", SOON, async || {
        code("PATCH", &own, MERGE_PATCH, &config).await == 200
    })
    .await;
    let new = with(config.clone(), json!({"metadata": {"name": "lastcall"}}));
    let installed = format!("{MAPS}/lastcall");
    assert_eq!(code("PATCH", &installed, MERGE_PATCH, &config).await, 403);
    assert_eq!(code("PUT", &installed, JSON, &new).await, 403);
    assert_eq!(code("DELETE", &installed, JSON, &json!({})).await, 403);
    assert_eq!(code("POST", MAPS, JSON, &new).await, 403);

    let write = async |status: Value| {
        let (kind, body) = (
            "application/strategic-merge-patch+json",
            json!({"status": status}),
        );
        api.request("PATCH", "/api/v1/nodes/a/status", kind, &body)
            .await
    };
    let set = |kind| json!({"conditions": [{"type": kind, "status": "True"}]});
    let mut tries = 0;
    lab::until("the policy to be in force", SOON, async || {
        tries += 1;
        write(set(format!("Other{tries}"))).await.0 == 422
    })
    .await;
    let (code, reply) = write(json!({"capacity": {"cpu": "99"}})).await;
    assert!(
        code == 422 && reply.to_string().contains("but its conditions"),
        "{reply}"
    );
    let (code, reply) = write(set("MaintenancePlanned".into())).await;
    assert_eq!(code, 200, "{reply}");
}
