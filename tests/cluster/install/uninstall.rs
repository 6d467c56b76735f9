//! The uninstall hook's own command line and roles. The VM tier runs it as a Job.

use lab::arm::{Member, SECRET};
use lab::marks::{self, DRAINING};
use lab::objects::{Node, Pod};
use lab::{Arm, Cluster, Controllers, Lastcall, secs};
use serde_json::{Value, json};

use super::{NAMESPACE, install};

const APPS: &str = "/apis/apps/v1/namespaces/lastcall";
const POOL: &str = "lb/web";

/// Creates the hook's objects, as `helm uninstall` would, and gives its Job's pod.
async fn create_hook(cluster: &Cluster) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let hooks = cluster
        .helm(&["get", "hooks", "lastcall", "-n", NAMESPACE])
        .await;
    std::fs::write(&file, hooks).unwrap();
    cluster
        .kubectl(&["create", "-f", file.path().to_str().unwrap()])
        .await;
    let job = cluster.get("/apis/batch/v1/namespaces/lastcall/jobs/lastcall-uninstall");
    job.await["spec"]["template"]["spec"].take()
}

/// All `Down`: a node that is draining, one whose VM has gone, and a VM outside the cluster.
async fn populate(cluster: &Cluster, arm: &Arm) {
    let notice = json!({
        "v": 1, "id": "1", "source": "imds", "reason": "reboot", "deadline": "2030-01-01T00:00:00Z",
        "added": {"labels": {DRAINING: "reboot"}, "cordon": true},
    });
    let members = [
        ("draining", "10.0.0.1"),
        ("gone", "10.0.0.2"),
        ("stranger", "10.0.0.3"),
    ];
    arm.set_pool(POOL, members.map(|(name, ip)| Member::ip(name, ip)));
    for (name, _) in members {
        arm.overwrite(POOL, name, "Down");
    }
    for ((name, ip), ready) in members.into_iter().zip(["True", "Unknown"]) {
        let conditions = json!([{"type": "Ready", "status": ready}]);
        let node = Node::new(name)
            .vm(name)
            .address(ip)
            .label(DRAINING, "reboot")
            .annotation("lastcall/notice", &notice.to_string())
            .annotation("lastcall/ack", r#"{"id":"1","result":"down"}"#)
            .set(json!({"spec": {"unschedulable": true}, "status": {"conditions": conditions}}));
        cluster.create(node).await;
        let agent = Pod::new(NAMESPACE, name)
            .on(name)
            .label("app.kubernetes.io/name", "lastcall")
            .label("app.kubernetes.io/component", "agent");
        cluster.create(agent).await;
    }
}

#[tokio::test]
async fn it_waits_for_a_drain_and_strands_no_mark_or_down() {
    let (cluster, arm) = tokio::join!(Cluster::start(Controllers::None), Arm::start());
    let balancer = format!("config.loadBalancer={}", arm.settings());
    install(&cluster, &[&balancer, r#"uninstallHook.wait="1s""#]).await;
    let pod = create_hook(&cluster).await;
    populate(&cluster, &arm).await;

    let args = pod["containers"][0]["args"].as_array().unwrap();
    let args: Vec<_> = args.iter().map(|arg| arg.as_str().unwrap()).collect();
    let account = pod["serviceAccountName"].as_str().unwrap();
    let token = cluster.token(NAMESPACE, account, None).await;
    let config = cluster
        .get("/api/v1/namespaces/lastcall/configmaps/lastcall")
        .await;
    let bare = || {
        Lastcall::new(env!("CARGO_BIN_EXE_lastcall"), &args)
            .kubeconfig(cluster.kubeconfig_for_token(&token))
    };
    let hook = || {
        bare()
            .config(config["data"]["config.yaml"].as_str().unwrap())
            .arm(&arm)
            .env("AZURE_CLIENT_SECRET", SECRET)
    };
    let run = async |command: Lastcall, status, words: &str| {
        let running = command.spawn();
        assert_eq!(running.wait(secs(60)).await.code(), Some(status));
        assert!(running.output().contains(words), "{}", running.output());
    };
    let exists = async |path: &str| cluster.try_get(&format!("{APPS}/{path}")).await.is_some();

    run(bare(), 2, "would stay so").await;
    assert!(exists("daemonsets/lastcall-agent").await);

    run(hook(), 1, "still runs on draining.").await;
    assert!(!exists("daemonsets/lastcall-agent").await);
    assert!(exists("deployments/lastcall-controller").await);
    assert!(marks::is_cordoned(
        &cluster.get("/api/v1/nodes/draining").await
    ));

    cluster
        .delete("/api/v1/namespaces/lastcall/pods/draining?gracePeriodSeconds=0")
        .await;
    arm.revoke("backendAddressPools/write");
    run(hook(), 1, "may still be Down").await;
    arm.heal();
    run(hook(), 0, "into their pools: 2").await;
    assert_eq!(arm.down(POOL), ["stranger"]);
    assert!(!exists("deployments/lastcall-controller").await);
    assert!(
        cluster
            .list("/api/v1/nodes")
            .await
            .iter()
            .all(marks::is_unmarked)
    );
}
