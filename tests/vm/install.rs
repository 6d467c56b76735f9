//! A node's whole life with lastcall: the chart, its upgrades and its removal, and then the systemd unit.

use std::time::Instant;

use lab::api::is_ready;
use lab::imds::Event;
use lab::stage::{NODE, Stage};
use lab::{Process, eventually, marks, secs, until};
use serde_json::{Value, json};

use crate::plain;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/chart");

#[tokio::test]
async fn upgrades_and_an_uninstall_leave_nothing_and_the_unit_takes_over() {
    // The controller's pod has no other node to go to, and would wait for one until its last moment.
    let config = json!({
        "taint": true, "extraLabels": {"example.com/going": "yes"},
        "events": {"reboot": {"maxHold": "0s"}},
    });
    let mut stage = Stage::start(crate::lastcall(), config).await;
    stage.run([stage.workloads.pod("first", secs(6))]).await;
    stage.controller = None;
    an_idle_upgrade_drains_nothing(&stage).await;
    an_upgrade_lets_a_drain_finish(&stage).await;
    an_uninstall_lets_a_drain_finish(&stage).await;
    the_unit_drains_with_the_kubelets_identity(&stage).await;
}

async fn an_idle_upgrade_drains_nothing(stage: &Stage) {
    let since = Instant::now();
    // The controller moves into the VM, so that the chart's own pod is tried too.
    let values =
        r#"controller.replicas=1,controller.nodeSelector={"lab/runs-on":null},logFormat="json""#;
    upgrade(stage, values).await;
    let doctor = [
        "-n",
        "lastcall",
        "exec",
        "daemonset/lastcall-agent",
        "--",
        "lastcall",
        "doctor",
    ];
    let report = eventually("doctor to find no problem", secs(90), async || {
        let doctor = Process::spawn("doctor", &mut stage.cluster.tool("kubectl", &doctor));
        doctor
            .wait(secs(60))
            .await
            .success()
            .then(|| doctor.stdout())
    });
    let report = report.await;
    println!("{report}");
    assert!(report.contains("90s, set by /run/systemd/logind.conf.d/zz-lastcall.conf"));
    assert!(
        stage
            .node_when(since, |node| !marks::is_unmarked(node))
            .is_none()
    );
    assert!(stage.workloads.report("first").sigterm.is_none());
}

async fn an_upgrade_lets_a_drain_finish(stage: &Stage) {
    let event = stage.imds.announce(Event::new("Reboot", secs(600)));
    wait_sigterm(stage, "first").await;
    let id = marks::notice(&stage.node().await)["id"].clone();
    // The new config and policy do not know the label that is on the Node.
    upgrade(stage, r#"config.extraLabels=null,logFormat="text""#).await;
    stage.workloads.report("first").times_since(event.at);
    let notice = marks::notice(&stage.node().await);
    assert_eq!(
        (&notice["id"], &notice["progress"]["outcome"]),
        (&id, &json!("clean"))
    );

    stage.imds.remove(&event.id);
    until("the marks to go", secs(90), async || {
        is_clean(&stage.node().await)
    })
    .await;
}

async fn an_uninstall_lets_a_drain_finish(stage: &Stage) {
    stage.run([stage.workloads.pod("second", secs(15))]).await;
    let event = stage.imds.announce(Event::new("Reboot", secs(600)));
    wait_sigterm(stage, "second").await;
    let began = Instant::now();
    let mut helm = stage
        .cluster
        .tool("helm", &["uninstall", "lastcall", "-n", "lastcall"]);
    Process::spawn("helm", &mut helm).succeed(secs(180)).await;
    println!("uninstalled in {:.1?}", began.elapsed());

    stage.workloads.report("second").times_since(event.at);
    let finished = |node: &Value| marks::notice(node)["progress"]["outcome"] == "clean";
    assert!(stage.node_when(began, finished).is_some());
    // Kubernetes takes its own taint off a moment after the cordon.
    until("the marks to be gone", secs(15), async || {
        is_clean(&stage.node().await)
    })
    .await;
    let kinds = "daemonsets,deployments,jobs,configmaps,leases,serviceaccounts,roles,rolebindings,\
        clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings,pdb";
    let left = stage
        .cluster
        .kubectl(&["get", kinds, "-A", "-o", "name"])
        .await;
    assert!(!left.contains("lastcall"), "{left}");
    assert_eq!(
        stage
            .vm
            .exec("systemctl list-units --all --no-legend 'lastcall*'; find /run/systemd/system -name '*.scope.d'")
            .await,
        ""
    );
    stage.imds.remove(&event.id);
}

async fn the_unit_drains_with_the_kubelets_identity(stage: &Stage) {
    let vm = &stage.vm;
    let kubelet = format!("LASTCALL_KUBECONFIG=/etc/kubernetes/kubelet.conf NODE_NAME={NODE}");
    let variables = format!("LASTCALL_STANDALONE=false {kubelet}");
    let pod = stage.workloads.pod("third", secs(2));
    tokio::join!(
        plain::install(vm, &stage.imds, &variables),
        stage.run([pod])
    );
    vm.exec(
        "echo 'ack: {required: false}' >>/etc/lastcall/config.yaml
         cp /usr/share/lastcall/no-commands.conf /etc/systemd/system/lastcall.service.d/
         systemctl daemon-reload && systemctl restart lastcall",
    )
    .await;
    plain::assert_documented_score(vm).await;

    let event = stage.imds.announce(Event::new("Preempt", secs(30)));
    until("the drain to end", secs(30), async || {
        marks::notice(&stage.node().await)["progress"]["outcome"] == "clean"
    })
    .await;
    let times = stage.workloads.report("third").times_since(event.at);
    println!("through the unit: SIGTERM and exit {times:.1?}");
    let node = stage.node().await;
    assert!(marks::is_cordoned(&node) && marks::label(&node) == Some("spot-eviction"));
}

/// Waits until a new agent has taken over.
async fn upgrade(stage: &Stage, values: &str) {
    let path = "/api/v1/namespaces/lastcall/pods?labelSelector=app.kubernetes.io/component=agent";
    let old = stage.cluster.list(path).await[0]["metadata"]["uid"].clone();
    let helm = [
        "upgrade",
        "lastcall",
        CHART,
        "-n",
        "lastcall",
        "--reset-then-reuse-values",
        "--set-json",
        values,
    ];
    stage.cluster.helm(&helm).await;
    until("a new agent", secs(120), async || {
        let pods = stage.cluster.list(path).await;
        pods.iter()
            .any(|pod| pod["metadata"]["uid"] != old && is_ready(pod))
    })
    .await;
}

async fn wait_sigterm(stage: &Stage, pod: &str) {
    let asked = async || stage.workloads.report(pod).sigterm.is_some();
    until(&format!("{pod} to get SIGTERM"), secs(30), asked).await;
}

fn is_clean(node: &Value) -> bool {
    let extra = &node["metadata"]["labels"]["example.com/going"];
    marks::is_unmarked(node) && extra.is_null() && node["spec"]["taints"].is_null()
}
