//! Paging, faults, missing rights, kubectl's own exports, and the controller's advice.

use futures_util::StreamExt;
use lab::{ApiProxy, Cluster, Controllers, Lastcall, eventually, marks, secs, until};
use serde_json::{Value, json};

use super::{items, lastcall, node};

/// Three members and three workers, one of each in every zone, and a Service on the workers.
async fn three_zones() -> Cluster {
    let cluster = Cluster::start(Controllers::None).await;
    cluster.namespace("shop").await;
    let mut endpoints = Vec::new();
    for (index, zone) in ["a", "b", "c"].into_iter().enumerate() {
        let member = format!("member-{zone}");
        let worker = format!("worker-{zone}");
        let member = node(&member, Some(zone), "2", true);
        cluster
            .create(member.label("node-role.kubernetes.io/control-plane", ""))
            .await;
        cluster
            .create(node(&worker, Some(zone), "3860m", true))
            .await;
        let address = format!("10.9.0.{}", index + 1);
        endpoints.push(json!({"addresses": [address], "nodeName": worker, "zone": zone}));
    }
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": "shop", "name": "web"},
        "spec": {"trafficDistribution": "PreferClose", "ports": [{"port": 80}]},
    });
    cluster.create(service).await;
    let labels = json!({"kubernetes.io/service-name": "web"});
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"namespace": "shop", "name": "web-1", "labels": labels},
        "addressType": "IPv4",
        "endpoints": endpoints,
    });
    cluster.create(slice).await;
    cluster
}

fn status<'a>(report: &'a Value, rule: &str) -> &'a Value {
    let mut rules = items(&report["rules"]).iter();
    &rules.find(|entry| entry["rule"] == rule).unwrap()["status"]
}

#[tokio::test]
async fn a_live_cluster_reads_as_its_exports_do_through_paging_and_faults() {
    let cluster = three_zones().await;
    let admin = cluster.kubeconfig();
    let question = ["check", "--without", "node=worker-a"];
    let live = lastcall(&admin, &question).await;
    assert_eq!(
        (live.0, status(&live.1, "zone-endpoints")),
        (1, &json!("fail"))
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    let from_file = [&question[..], &["-f", file.path().to_str().unwrap()]].concat();
    for format in ["json", "yaml"] {
        let get = [
            "get",
            "nodes,services,endpointslices,namespaces",
            "-A",
            "--show-managed-fields",
            "-o",
            format,
        ];
        std::fs::write(&file, cluster.kubectl(&get).await).unwrap();
        assert_eq!(lastcall(&admin, &from_file).await, live, "{format}");
    }

    let role = [
        "create",
        "clusterrole",
        "nodes",
        "--verb=get,list",
        "--resource=nodes",
    ];
    cluster.kubectl(&role).await;
    let binding = [
        "create",
        "clusterrolebinding",
        "nodes",
        "--clusterrole=nodes",
        "--user=ann",
    ];
    cluster.kubectl(&binding).await;
    let ann = cluster.kubeconfig_for_user("ann", &[]).await;
    let (code, report) = lastcall(&ann, &["check"]).await;
    assert_eq!((code, status(&report, "quorum-zone")), (0, &json!("pass")));
    assert_eq!(status(&report, "one-node"), "unknown");
    assert!(
        report["findings"].to_string().contains("RBAC"),
        "{report:#}"
    );

    std::fs::write(
        &file,
        "nodeGroups: [{name: b, matchLabels: topology.kubernetes.io/zone=b}]",
    )
    .unwrap();
    let config = [
        "config",
        "--node",
        "worker-b",
        "--config",
        file.path().to_str().unwrap(),
    ];
    assert_eq!(lastcall(&ann, &config).await.1["nodeGroup"], "b");

    let more = (0..510).map(|n| cluster.create(node(&format!("more-{n}"), Some("a"), "2", true)));
    futures_util::stream::iter(more)
        .buffer_unordered(16)
        .count()
        .await;
    let proxy = ApiProxy::start(&cluster);
    proxy.fail("GET", "continue=ey", 410, 1);
    proxy.fail("GET", "/services", 429, 2);
    let (_, report) = lastcall(&proxy.kubeconfig(), &["check"]).await;
    assert_eq!(
        (&report["zones"][0]["workers"], &report["services"]),
        (&json!(511), &json!(1))
    );
    let pages = proxy.requests("GET", "/nodes?limit=500");
    assert_eq!(
        pages.iter().map(|page| page.status).collect::<Vec<_>>(),
        [200, 410, 200, 200].map(Some)
    );
}

#[tokio::test]
async fn the_controller_counts_findings_and_tells_what_a_drain_causes() {
    let cluster = three_zones().await;
    let chart = lab::repository().join("manifests/chart");
    let install = [
        "install",
        "lastcall",
        chart.to_str().unwrap(),
        "-n",
        "lastcall",
        "--create-namespace",
    ];
    cluster.helm(&install).await;
    let token = cluster.token("lastcall", "lastcall-controller", None).await;
    let controller = Lastcall::new(
        env!("CARGO_BIN_EXE_lastcall"),
        &["controller", "-n", "lastcall"],
    )
    .kubeconfig(cluster.kubeconfig_for_token(&token))
    .start()
    .await;
    let wait_for = async |rule: &str, status: &str, count: u32| {
        let line = format!("topology_findings{{rule=\"{rule}\",status=\"{status}\"}} {count}\n");
        let metrics = async || controller.get("/metrics").await.unwrap().1;
        until(&line, secs(30), async || metrics().await.contains(&line)).await;
    };
    wait_for("zone-endpoints", "warn", 1).await;
    wait_for("quorum-zone", "fail", 0).await;

    for name in ["worker-a", "member-a"] {
        let mark = json!({"metadata": {"labels": {marks::DRAINING: "reboot"}}});
        cluster.patch(&format!("/api/v1/nodes/{name}"), mark).await;
    }
    wait_for("zone-endpoints", "fail", 1).await;
    wait_for("quorum-zone", "fail", 1).await;
    for (object, says) in [
        (
            "kind=Service,involvedObject.name=web",
            "zone a would lose its last endpoint",
        ),
        (
            "kind=Node,involvedObject.name=member-a",
            "quorum needs 2 (quorum-zone)",
        ),
    ] {
        let path = format!("/api/v1/events?fieldSelector=reason=DrainRisk,involvedObject.{object}");
        let told = eventually(says, secs(30), async || {
            let mut events = cluster.list(&path).await;
            events.retain(|event| event["message"].as_str().unwrap().contains(says));
            Some(events).filter(|events| !events.is_empty())
        });
        assert_eq!(told.await.len(), 1);
    }
}
