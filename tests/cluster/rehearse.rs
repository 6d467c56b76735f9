//! `lastcall rehearse` and a live `lastcall plan`, against a running agent.

use jiff::{SignedDuration, Timestamp};
use lab::imds::Event;
use lab::lastcall::Running;
use lab::objects::Service;
use lab::proxy::ApiProxy;
use lab::{Cluster, Controllers, Lastcall, Signal, TestNode, marks, millis, secs, stays, until};
use serde_json::{Value, json};

fn lastcall(cluster: &Cluster, args: &[&str]) -> Lastcall {
    Lastcall::new(env!("CARGO_BIN_EXE_lastcall"), args).kubeconfig(cluster.kubeconfig())
}

fn rehearse(cluster: &Cluster, node: &TestNode, more: &[&str]) -> Running {
    lastcall(cluster, &["rehearse", &node.name, "--yes"])
        .args(more)
        .spawn()
}

#[tokio::test]
async fn a_rehearsal_is_planned_drained_acked_and_restored() {
    let cluster = Cluster::start(Controllers::None).await;
    let node = cluster.node().await;
    node.run([
        node.pod("web").needs(millis(300)),
        node.pod("db").priority(1000),
    ])
    .await;
    cluster.create(Service::local(&node.namespace, "web")).await;
    let imds = node.imds();
    let agent = lastcall(&cluster, &["agent", "--node", &node.name]).imds(&imds);
    let _agent = agent.start().await;
    let _controller = lastcall(&cluster, &["controller", "-n", "default"])
        .start()
        .await;

    let plan = lastcall(
        &cluster,
        &["plan", &format!("node/{}", node.name), "-o", "json"],
    )
    .spawn();
    let plan: Value = serde_json::from_str(&plan.succeed(secs(60)).await).unwrap();
    let items = &plan["nodes"][0]["items"];
    assert_eq!(
        (&items[0]["waitsForAck"], &items[1]["phase"]),
        (&json!(true), &json!("high"))
    );

    let unconfirmed = lastcall(&cluster, &["rehearse", &node.name]).spawn();
    assert_eq!(unconfirmed.wait(secs(60)).await.code(), Some(2));
    assert!(unconfirmed.stderr().contains("--yes") && node.kubelet.stops().is_empty());

    let run = rehearse(&cluster, &node, &["-o", "json", "--notice", "90s"]);
    let result: Value = serde_json::from_str(&run.succeed(secs(120)).await).unwrap();
    assert_eq!(
        (&result["outcome"], &result["restored"]),
        (&json!("clean"), &json!(true))
    );
    assert!(result["markToAckMs"].is_u64(), "{result}");
    assert!(
        run.stderr().contains("/db ended: clean"),
        "{}",
        run.stderr()
    );
    let [web, db] = ["web", "db"].map(|pod| node.kubelet.stop_of(pod).unwrap());
    assert!(web.ended.unwrap() <= db.asked);
    until("the ack to go", secs(30), async || {
        marks::is_unmarked(&node.get().await)
    })
    .await;
    assert!(imds.approvals().is_empty());
}

#[tokio::test]
async fn a_rehearsal_respects_budgets_and_ends_on_ctrl_c_or_a_real_notice() {
    let cluster = Cluster::shared().await;
    let node = cluster.node().await;
    node.run([node.pod("guarded").owner("ReplicaSet", "guarded")])
        .await;
    node.budget("guarded", 1).await;
    let imds = node.imds();
    let agent = lastcall(cluster, &["agent", "--node", &node.name]).imds(&imds);
    let _agent = agent.start().await;

    // A real notice as short as this would override the budget at once.
    let short = rehearse(cluster, &node, &["--notice", "3s"]);
    assert_eq!(short.wait(secs(60)).await.code(), Some(1));
    assert!(short.stdout().contains("not stopped"), "{}", short.output());
    let real = format!(
        "would have overridden the budget of {}/guarded",
        node.namespace
    );
    assert!(short.stdout().contains(&real), "{}", short.output());

    let interrupted = rehearse(cluster, &node, &["--notice", "5m"]);
    interrupted
        .wait_for_log("disruption budget", secs(60))
        .await;
    interrupted.signal(Signal::INT);
    assert_eq!(interrupted.wait(secs(30)).await.code(), Some(1));
    stays("the node to stay restored", secs(2), async || {
        marks::is_unmarked(&node.get().await)
    })
    .await;
    assert!(node.kubelet.stops().is_empty());

    let overtaken = rehearse(cluster, &node, &["--notice", "5m"]);
    overtaken.wait_for_log("disruption budget", secs(60)).await;
    imds.announce(Event::new("Redeploy", secs(600)));
    assert_eq!(overtaken.wait(secs(30)).await.code(), Some(1));
    assert!(
        overtaken.stdout().contains("gave way"),
        "{}",
        overtaken.output()
    );
    assert_eq!(marks::label(&node.get().await), Some("redeploy"));

    let refused = rehearse(cluster, &node, &[]);
    assert_eq!(refused.wait(secs(30)).await.code(), Some(2));
    assert_eq!(marks::notice(&node.get().await)["source"], "imds");
}

#[tokio::test]
async fn a_rehearsal_with_no_agent_says_so_and_leaves_nothing() {
    let cluster = Cluster::shared().await;
    let node = cluster.node().await;
    let run = rehearse(cluster, &node, &[]);
    assert_eq!(run.wait(secs(60)).await.code(), Some(1));
    assert!(
        run.stdout().contains("no agent took up"),
        "{}",
        run.output()
    );
    assert!(marks::is_unmarked(&node.get().await));
}

#[tokio::test]
async fn a_rehearsal_from_a_machine_with_a_wrong_clock_goes_by_the_clusters_time() {
    let cluster = Cluster::shared().await;
    for seconds_ahead in [3600, -3600] {
        let node = cluster.node().await;
        let proxy = ApiProxy::start(cluster);
        let ahead = SignedDuration::from_secs(seconds_ahead);
        proxy.set_clock_ahead(ahead);
        let started = Timestamp::now() + ahead;
        let args = [
            "rehearse", &node.name, "--yes", "--notice", "5m", "-o", "json",
        ];
        let run = Lastcall::new(env!("CARGO_BIN_EXE_lastcall"), &args)
            .kubeconfig(proxy.kubeconfig())
            .spawn();
        run.wait_for_log("marked", secs(60)).await;
        let notice = marks::notice(&node.get().await);
        let marked = Timestamp::now() + ahead;
        run.signal(Signal::INT);
        run.wait(secs(30)).await;

        // The `Date` header has whole seconds, and a slow reply adds to the doubt.
        let deadline: Timestamp = notice["deadline"].as_str().unwrap().parse().unwrap();
        let expected = started + secs(298)..marked + secs(305);
        assert!(
            expected.contains(&deadline),
            "{deadline} is not in {expected:?}"
        );
    }
}

#[tokio::test]
async fn commands_from_outside_go_by_the_installed_config() {
    let cluster = Cluster::start(Controllers::None).await;
    let node = cluster.node().await;
    node.run([node.pod("web")]).await;
    let config = "{events: {preempt: {action: ignore}}, loadBalancer: {mode: adminState}}";
    let labels = json!({"app.kubernetes.io/name": "lastcall"});
    cluster
        .create(json!({
            "apiVersion": "v1", "kind": "ConfigMap", "data": {"config.yaml": config},
            "metadata": {"name": "lastcall", "namespace": "default", "labels": labels},
        }))
        .await;
    let imds = node.imds();
    let agent = lastcall(&cluster, &["agent", "--node", &node.name]).imds(&imds);
    let _agent = agent.config(config).start().await;

    let uninstall = ["restore", "--all", "--uninstall", "-n"];
    for (args, more, code, says) in [
        (&["config", "--node"][..], &*node.name, 0, "adminState"),
        (
            &["agent", "--simulate-preemption", "--node"],
            &node.name,
            2,
            "is `ignore`",
        ),
        (&["rehearse", "--yes"], &node.name, 1, "drain on a Preempt"),
        (&uninstall, "elsewhere", 2, "pass -n default"),
        (&uninstall, "default", 2, "could stay Down"),
    ] {
        let run = lastcall(&cluster, args)
            .args(&[more])
            .env("LASTCALL_CONFIG", "")
            .spawn();
        assert_eq!(run.wait(secs(60)).await.code(), Some(code), "{args:?}");
        assert!(run.output().contains(says), "{}", run.output());
    }
    assert!(node.kubelet.stops().is_empty());

    let doctor = lastcall(&cluster, &["doctor", "--standalone"]).imds(&imds);
    let doctor = doctor.config(config).spawn();
    doctor.wait(secs(60)).await;
    assert!(
        doctor.stdout().contains("preempt-ignored"),
        "{}",
        doctor.output()
    );
}
