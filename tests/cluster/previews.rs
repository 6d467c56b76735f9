//! `plan` and `rehearse` in a cluster with real workloads, judged by the estate's own watcher and by
//! the API server.

use std::time::{Duration, Instant};

use lab::estate::Workload;
use lab::{Cluster, Estate, Lastcall, millis, secs, until};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_lastcall");

/// The exit status of `plan --strict`, and the JSON that it printed.
async fn plan(command: Lastcall) -> (Option<i32>, Value) {
    let run = command.args(&["--strict", "-o", "json"]).spawn();
    let code = run.wait(secs(60)).await.code();
    (
        code,
        serde_json::from_str(&run.stdout()).unwrap_or_else(|_| panic!("{}", run.output())),
    )
}

fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    let all = list.as_array().unwrap().iter();
    all.map(|entry| entry[key].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_plan_passes_a_healthy_estate_and_a_rehearsal_measures_the_gaps_that_it_predicts() {
    let estate = Estate::shared(BINARY).await;
    let site = estate.site("previews").await;
    let (node, _spare) = tokio::join!(site.node(), site.spare());
    let here = |workload: Workload| workload.prefer(&node);
    let one_stays = || json!({"minAvailable": 1});
    site.run([
        here(Workload::deployment("alone", 1).starts(secs(1))),
        here(Workload::deployment("pair", 2).budget(one_stays())),
        Workload::stateful_set("spread", 2).one_per("kubernetes.io/hostname"),
        here(Workload::job("batch", 1)),
    ])
    .await;
    // A busy machine makes pods look slow, so the notice leaves room for that.
    let plan_it = || plan(estate.command(&["plan", &node.name, "--notice", "60s"]));
    let (code, healthy) = plan_it().await;
    assert_eq!(code, Some(0), "{healthy:#}");

    let recreate = json!({"strategy": {"type": "Recreate"}});
    site.run([here(
        Workload::deployment("recreated", 1)
            .spec(recreate)
            .starts(secs(2)),
    )])
    .await;
    let (code, risky) = plan_it().await;
    let warnings = each(&risky["nodes"][0]["warnings"], "message");
    assert_eq!((code, warnings.len()), (Some(1), 1), "{risky:#}");
    assert!(warnings[0].contains("previews/recreated ") && warnings[0].contains("`Recreate`"));

    site.run([here(Workload::stateful_set("db", 1).starts(secs(3)))])
        .await;
    let since = Instant::now();
    let args = [
        "rehearse", &node.name, "--yes", "--notice", "60s", "-o", "json",
    ];
    let run = estate.command(&args).spawn();
    let result: Value = serde_json::from_str(&run.succeed(secs(150)).await).unwrap();
    let predicted = each(&result["predictedDarkServices"], "service");
    assert_eq!(predicted, ["previews/db", "previews/recreated"]);
    let said = run.stderr();
    assert!(said.find("previews/db would").unwrap() < said.find("marked").unwrap());

    let gaps = result["gaps"].as_array().unwrap();
    assert_eq!(gaps.len(), 5, "{result:#}");
    for gap in gaps {
        let service = gap["service"].as_str().unwrap();
        let measured = Duration::from_millis(gap["darkMs"].as_u64().unwrap());
        let watched = site
            .impact(service.trim_start_matches("previews/"), since)
            .dark;
        println!("{service}: measured {measured:?}, watched {watched:?}");
        assert_eq!(
            !watched.is_zero(),
            predicted.contains(&service),
            "{service}"
        );
        assert!(measured.abs_diff(watched) <= millis(500), "{service}");
    }
    for item in risky["nodes"][0]["items"].as_array().unwrap() {
        let name = item["name"]
            .as_str()
            .unwrap()
            .trim_start_matches("previews/");
        let history = site.history(name.split('-').next().unwrap());
        let was_released = history.iter().any(|change| {
            let metadata = &change.object["metadata"];
            metadata["name"] == name && metadata["annotations"]["lastcall/released"].is_string()
        });
        assert_eq!(item["replacedFirst"], was_released, "{item}");
    }
}

#[tokio::test]
async fn a_plan_refuses_the_evictions_that_the_api_server_does_and_needs_no_right_to_deployments() {
    let cluster = Cluster::shared().await;
    let node = cluster.node().await;
    let namespace = &node.namespace;
    // No kubelet runs on this node, so the pods keep the status that they are given.
    let idle = format!("{}-idle", node.name);
    cluster.create(lab::objects::Node::new(&idle)).await;
    let mut pods = Vec::new();
    for (app, wanted, policy) in [
        ("spent", 1, "IfHealthyBudget"),
        ("broken", 2, "IfHealthyBudget"),
        ("lenient", 2, "AlwaysAllow"),
    ] {
        let spec = json!({"minAvailable": wanted, "unhealthyPodEvictionPolicy": policy, "selector": {"matchLabels": {"app": app}}});
        let metadata = json!({"name": app, "namespace": namespace});
        let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec});
        let budget = lab::api::path_of(&cluster.create(budget).await);
        for (state, phase, ready) in [
            ("ready", "Running", "True"),
            ("unready", "Running", "False"),
            ("pending", "Pending", "False"),
        ] {
            let name = format!("{app}-{state}");
            let pod = lab::objects::Pod::new(namespace, &name).on(&idle);
            cluster.create(pod.label("app", app)).await;
            let status =
                json!({"phase": phase, "conditions": [{"type": "Ready", "status": ready}]});
            let path = node.pod_path(&name) + "/status";
            cluster.patch(&path, json!({"status": status})).await;
            pods.push(name);
        }
        until("the budget to count its pods", secs(60), async || {
            cluster.get(&budget).await["status"]["currentHealthy"] == 1
        })
        .await;
    }
    let role = [
        "create",
        "clusterrole",
        &idle,
        "--verb=list",
        "--resource=nodes,pods,pdb",
    ];
    cluster.kubectl(&role).await;
    let binding = [
        "create",
        "clusterrolebinding",
        &idle,
        "--clusterrole",
        &idle,
        "--user",
        &idle,
    ];
    cluster.kubectl(&binding).await;
    let reader = cluster.kubeconfig_for_user(&idle, &[]).await;

    let (_, planned) = plan(Lastcall::new(BINARY, &["plan", &idle]).kubeconfig(reader)).await;
    assert!(
        planned["notes"].to_string().contains("replaced first"),
        "{planned:#}"
    );
    let items = planned["nodes"][0]["items"].as_array().unwrap();
    let mut refused = 0;
    for name in pods {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let path = node.pod_path(&name) + "/eviction?dryRun=All";
        let (status, _) = cluster
            .request("POST", &path, "application/json", &eviction)
            .await;
        let item = items
            .iter()
            .find(|item| item["name"] == format!("{namespace}/{name}"));
        assert_eq!(
            item.unwrap()["refusedByBudget"],
            status == 429,
            "{name}: {status}"
        );
        refused += usize::from(status == 429);
    }
    assert_eq!(refused, 4);
}
