//! One real drain as an on-call engineer sees it: `status`, the Node's conditions, and `history`.

use lab::estate::{Estate, NAMESPACE, Workload};
use lab::{eventually, secs, until};
use serde_json::{Value, json};

const SOON: std::time::Duration = secs(60);

fn condition(node: &Value, kind: &str) -> Option<String> {
    let mut conditions = node["status"]["conditions"].as_array()?.iter();
    let found = conditions.find(|condition| condition["type"] == kind)?;
    found["status"].as_str().map(String::from)
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let mut all = list.as_array().unwrap().iter();
    let found = all.find(|it| it["name"] == format!("shop/{name}"));
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

#[tokio::test]
async fn a_drain_is_followed_measured_and_remembered() {
    let estate = Estate::start(env!("CARGO_BIN_EXE_lastcall"), json!({})).await;
    let site = estate.site("shop").await;
    let pool = |node: lab::objects::Node| node.label("kubernetes.azure.com/agentpool", "spot");
    let doomed = site.spare_with(pool).await;
    let (_agent, _spare) = tokio::join!(doomed.start_agent(), site.spare());
    let recreated =
        |name| Workload::deployment(name, 1).spec(json!({"strategy": {"type": "Recreate"}}));
    let workloads = [
        recreated("api").starts(secs(2)),
        recreated("backend").starts(secs(4)).no_service(),
        Workload::stateful_set("db", 1)
            .starts(secs(3))
            .needs(secs(2)),
        Workload::deployment("web", 1).starts(secs(3)),
    ];
    estate
        .create(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "shop", "name": "front"},
            "spec": {"selector": {"app": "backend"}, "ports": [{"port": 80}]},
        }))
        .await;
    site.run(workloads.map(|it| it.prefer(&doomed))).await;
    until("an endpoint", SOON, async || {
        site.ready_endpoints("front") == 1
    })
    .await;

    let role = "create clusterrole reader --verb=get,list,watch --resource=nodes,pods,configmaps";
    let binding = "create clusterrolebinding reader --clusterrole=reader --user=ann";
    for command in [role, binding] {
        estate.kubectl(&Vec::from_iter(command.split(' '))).await;
    }
    let ann = estate.kubeconfig_for_user("ann", &[]).await;
    let as_reader = |args: &[&str]| estate.command(args).kubeconfig(&ann).spawn();
    let status = as_reader(&["status", "--watch"]);
    let shows = async |text: &str| until(text, SOON, async || status.stdout().contains(text)).await;
    // The lab's agents are processes. The DaemonSet's pods stand for them, and the lab's kubelet makes those Ready.
    shows("2 nodes: 2 protected").await;
    let metadata = json!({"name": "windows", "labels": {"kubernetes.io/os": "windows"}});
    let without_agent = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
    estate.create(without_agent).await;
    shows("unprotected").await;
    estate.delete("/api/v1/nodes/windows").await;

    let notice = doomed.preempt(secs(60));
    let node = format!("node/{}", doomed.name);
    estate
        .kubectl(&["wait", "--for=condition=Drained", &node, "--timeout=60s"])
        .await;
    let drained = doomed.get().await;
    assert_eq!(lab::marks::notice(&drained)["progress"]["outcome"], "clean");
    let [planned, draining, ready] = ["MaintenancePlanned", "DrainInProgress", "Ready"]
        .map(|kind| condition(&drained, kind).unwrap());
    assert_eq!([planned, draining, ready], ["True", "False", "True"]);
    shows("drained  spot-eviction").await;
    let followed = status.stdout();
    let waits = |line: &str| line.contains("draining") && line.contains("shop/web-");
    assert!(followed.lines().any(waits), "{followed}");

    let record = eventually("the impact", SOON, async || {
        let history = as_reader(&["history", "-o", "json"]).succeed(SOON).await;
        let record = history.parse::<Value>().unwrap()["records"][0].take();
        (record["stage"] == "impact").then_some(record)
    });
    let record = record.await;
    let impact = &record["impact"];
    assert!(impact["partial"].is_null(), "{impact}");
    for (service, workload) in [
        ("api", "api"),
        ("front", "backend"),
        ("db", "db"),
        ("web", "web"),
    ] {
        let recorded = named(&impact["services"], service)["darkMs"]
            .as_u64()
            .unwrap();
        let watched = site.impact_on(workload, service, notice.at);
        let whole = &named(&impact["workloads"], workload)["wholeMs"];
        println!(
            "{service}: dark {recorded} ms and whole at {whole} ms; the watcher saw {watched:?}"
        );
        assert!(recorded.abs_diff(watched.dark.as_millis() as u64) <= 500);
        assert_eq!(recorded == 0, service == "web");
        assert!(whole.is_u64());
    }
    let (_, metrics) = estate.controller().get("/metrics").await.unwrap();
    for line in [
        "service_dark_seconds_count 4",
        r#"service_dark_seconds_bucket{le="0.0"} 1"#,
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }

    doomed.cancel(&notice);
    let is_cleared = |node: &Value| !node["status"].to_string().contains("Lastcall");
    doomed.wait_until("the conditions to go", is_cleared).await;

    doomed.power_off();
    estate.kill_controller();
    estate.delete(&doomed.path()).await;
    for namespace in ["default", "shop"] {
        estate
            .delete(&format!("/api/v1/namespaces/{namespace}/events"))
            .await;
    }
    let chart = lab::repository().join("manifests/chart");
    let upgrade = [
        "upgrade",
        "lastcall",
        chart.to_str().unwrap(),
        "-n",
        NAMESPACE,
        "--reuse-values",
    ];
    estate.helm(&upgrade).await;
    let is_deleted = |line: &str| line.contains(&doomed.name) && line.contains("deleted");
    until("the deletion", SOON, async || {
        status.stdout().lines().any(is_deleted)
    })
    .await;
    let table = as_reader(&["history", &node, "--since", "1h", "-n", "shop"])
        .succeed(SOON)
        .await;
    let timeline = as_reader(&["history", "--id", record["id"].as_str().unwrap()])
        .succeed(SOON)
        .await;
    println!("{}\n{table}\n{timeline}", status.stdout());
    for (text, parts) in [
        (
            &table,
            [
                &doomed.name,
                "spot-eviction  spot",
                "shop/db dark",
                "0 of 1 (0%)",
            ],
        ),
        (
            &timeline,
            [
                &doomed.name,
                "pod shop/db-0",
                "Service shop/front",
                "Deployment shop/backend",
            ],
        ),
    ] {
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
}
