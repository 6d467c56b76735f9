//! The Windows binary: as a plain process, as a service, and as a process for which the service holds shutdowns.

use std::time::Instant;

use lab::cloud::{Cloud, Provider};
use lab::imds::Event;
use lab::{Lastcall, eventually, marks, secs, until};
use serde_json::{Value, json};

use crate::story::{SOON, Story};
use crate::wine::{Wine, on_drive_z};

const CONTROL: &str = r"HKLM\SYSTEM\CurrentControlSet\Control";
const CONFIG: &str =
    "\u{feff}shutdownDelay: 200s\r\nphases: {normal: {units: [worker.service]}}\r\n";

fn lastcall() -> String {
    crate::built("x86_64-pc-windows-gnu", "lastcall.exe")
}

/// The same program, whose service takes a file for the preshutdown notification.
fn with_preshutdown() -> String {
    crate::built("x86_64-pc-windows-gnu", "examples/preshutdown.exe")
}

async fn agent(wine: &Wine, story: &Story) -> Lastcall {
    let command = wine.command(&[&lastcall(), "agent", "--node", &story.node.name]);
    command
        .kubeconfig(story.kubeconfig().await)
        .imds(&story.node.imds)
        .config(CONFIG)
}

/// Installs `program` as a service that runs the agent, and waits until that holds shutdowns.
async fn install(wine: &Wine, story: &Story, program: &str) {
    std::fs::write(wine.drive_c("config.yaml"), CONFIG).unwrap();
    let (kubeconfig, url) = (on_drive_z(&story.kubeconfig().await), story.node.imds.url());
    let listen = format!("127.0.0.1:{}", lab::net::free_port());
    let flags = [
        "--node",
        &story.node.name,
        "--kubeconfig",
        &kubeconfig,
        "--config",
        r"C:\config.yaml",
    ];
    let addresses = ["--imds-url", &url, "--listen", &listen];
    wine.run(
        &[
            &[program, "service", "install", "--"],
            &flags[..],
            &addresses,
        ]
        .concat(),
    )
    .await;
    wait_held(&listen).await;
}

async fn wait_held(listen: &str) {
    until("the lock, with the config's limit", SOON, async || {
        let status = lab::http::get(&format!("http://{listen}/status"))
            .await
            .unwrap_or_default()
            .1;
        status
            .parse::<Value>()
            .is_ok_and(|it| it["lockHeld"] == true && it["shutdownLimitSeconds"] == 200.0)
    })
    .await;
}

async fn service_is(wine: &Wine, state: &str) -> bool {
    wine.run(&["sc", "query", "lastcall"]).await.contains(state)
}

async fn wait_stopped(wine: &Wine) -> Instant {
    eventually("the service to stop", SOON, async || {
        service_is(wine, "STOPPED").await.then(Instant::now)
    })
    .await
}

#[tokio::test]
async fn as_a_process() {
    let (wine, story) = tokio::join!(
        Wine::start(),
        Story::new(json!({"windows": {"enabled": true, "holdShutdowns": true}}))
    );
    let running = agent(&wine, &story).await.start().await;
    running
        .wait_for_log("units and commands are left out", SOON)
        .await;
    let laptop = async |args: &[&str], part: &str| {
        let command = wine
            .command(&[&[&*lastcall()], args].concat())
            .imds(&story.node.imds);
        let ran = command.kubeconfig(story.estate.kubeconfig()).spawn();
        ran.wait(SOON).await;
        assert!(ran.output().contains(part), "{args:?}: {}", ran.output());
    };
    let node = &story.node.name;
    laptop(&["plan", node], "shop/low-").await;
    laptop(&["check"], "shop/").await;
    laptop(&["doctor", "--node", node], "service-missing").await;
    laptop(&["agent", "--standalone"], "stops only pods").await;

    story.is_drained_and_restored().await;
    laptop(&["status", node], "protected").await;
    laptop(&["rehearse", node, "--yes"], "clean").await;
    laptop(&["history"], "spot-eviction").await;
    // On a longer notice the pods would wait for room on another node.
    let event = story.node.announce(Event::new("Terminate", secs(100)));
    until("the approval", SOON, async || {
        !story.node.imds.approvals().is_empty()
    })
    .await;
    story.node.cancel(&event);
    story
        .node
        .wait_until("the restore", marks::is_unmarked)
        .await;
    let status = std::fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap();
    println!(
        "{}",
        status
            .lines()
            .find(|line| line.starts_with("VmHWM"))
            .unwrap()
    );
    running.kill();

    for cloud in [Provider::Aws, Provider::Gce].map(Cloud::start) {
        let _agent = agent(&wine, &story).await.cloud(&cloud).start().await;
        cloud.preempt();
        story.node.drained().await;
        cloud.end_preemption();
        story
            .node
            .wait_until("the restore", marks::is_unmarked)
            .await;
    }

    // The API server has taken the chart's HostProcess DaemonSet, and an uninstall removes it.
    let daemon_set = "/apis/apps/v1/namespaces/lastcall/daemonsets/lastcall-agent-windows";
    let pod = story.estate.get(daemon_set).await["spec"]["template"]["spec"].take();
    assert_eq!(pod["serviceAccountName"], "lastcall-agent");
    laptop(
        &["restore", "--all", "--uninstall"],
        "Deleted lastcall-agent-windows",
    )
    .await;
    assert!(story.estate.try_get(daemon_set).await.is_none());
}

#[tokio::test]
async fn as_a_service() {
    let (wine, story) = tokio::join!(Wine::start(), Story::new(json!({})));
    let order = async || {
        wine.run(&["reg", "query", CONTROL, "/v", "PreshutdownOrder"])
            .await
    };
    wine.run(&[
        "reg",
        "add",
        CONTROL,
        "/v",
        "PreshutdownOrder",
        "/t",
        "REG_MULTI_SZ",
        "/d",
        r"kubelet\0gpsvc",
        "/f",
    ])
    .await;
    install(&wine, &story, &lastcall()).await;
    assert!(order().await.contains(r"lastcall\0kubelet\0gpsvc"));
    let service = r"HKLM\SYSTEM\CurrentControlSet\Services\lastcall";
    let timeout = wine
        .run(&["reg", "query", service, "/v", "PreshutdownTimeout"])
        .await;
    assert!(timeout.contains(&format!("{:#x}", 200_000)), "{timeout}");

    // An upgrade that could not start leaves the running service alone.
    std::fs::write(wine.drive_c("typo.yaml"), "margn: 3s").unwrap();
    for (flags, cause) in [
        (&["--config", r"C:\typo.yaml"][..], "margn"),
        (&[], "--kubeconfig"),
    ] {
        let install = [
            &lastcall(),
            "service",
            "install",
            "--",
            "--imds-url",
            "http://127.0.0.1:1",
        ];
        let refused = wine.command(&[&install, flags].concat()).spawn();
        assert!(!refused.wait(SOON).await.success());
        assert!(refused.output().contains(cause), "{}", refused.output());
    }

    story.is_drained_and_restored().await;
    wine.boot.wait_for_log("marked the node", SOON).await;
    wine.run(&["sc", "stop", "lastcall"]).await;
    wait_stopped(&wine).await;
    wine.run(&[&lastcall(), "service", "uninstall"]).await;
    assert!(
        !wine
            .command(&["sc", "query", "lastcall"])
            .spawn()
            .wait(SOON)
            .await
            .success()
    );
    let order = order().await;
    assert!(
        order.contains(r"kubelet\0gpsvc") && !order.contains("lastcall"),
        "{order}"
    );
    assert!(!wine.drive_c("Program Files/lastcall").exists());
}

#[tokio::test]
async fn a_preshutdown_waits_for_the_drain_and_its_ack_but_not_for_a_dead_agent() {
    let (wine, first, second) =
        tokio::join!(Wine::start(), Story::new(json!({})), Story::new(json!({})));
    let holds_until_drained = async |story: &Story| {
        std::fs::write(wine.drive_c("preshutdown"), "").unwrap();
        let stopped = wait_stopped(&wine);
        let (before_the_ack, stopped) = tokio::join!(
            story.drains_in_order_and_waits_for_the_ack("shutdown"),
            stopped
        );
        assert!(stopped > before_the_ack);
        assert_eq!(story.node.drained().await["outcome"], "clean");
    };
    install(&wine, &first, &with_preshutdown()).await;
    holds_until_drained(&first).await;

    // The chart's init container does this, and its agent is a plain process.
    let hold_only = async || {
        wine.run(&[&with_preshutdown(), "service", "install", "--hold-only"])
            .await
    };
    hold_only().await;
    let running = agent(&wine, &second).await.start().await;
    wait_held(running.listen()).await;
    holds_until_drained(&second).await;

    second.estate.kill_controller();
    hold_only().await;
    second
        .node
        .wait_until("the restore", |node| !marks::is_cordoned(node))
        .await;
    wait_held(running.listen()).await;
    std::fs::write(wine.drive_c("preshutdown"), "").unwrap();
    second.node.wait_until("the mark", marks::is_cordoned).await;
    assert!(service_is(&wine, "STOP_PENDING").await);
    running.kill();
    wait_stopped(&wine).await;
}
