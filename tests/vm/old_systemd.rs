//! A shutdown that goes round logind. Before systemd 251, `/sbin/poweroff` asks systemd for the job that
//! these tests ask for themselves.

use std::time::Instant;

use lab::net::{self, HOST_IP};
use lab::stage::Stage;
use lab::{Imds, Vm, marks, secs, until};
use serde_json::json;

use crate::plain;

const POWER_OFF: &str =
    "systemctl start --no-block --job-mode=replace-irreversibly poweroff.target";

/// Runs `script` in a unit that the shutdown does not stop.
async fn in_background(vm: &Vm, script: &str) -> Instant {
    let at = Instant::now();
    vm.exec(&format!(
        "systemd-run -p DefaultDependencies=no sh -c 'sleep 2; {script}'"
    ))
    .await;
    at
}

async fn wait_for_hold(vm: &Vm, unit: &str) {
    let command = format!("systemctl is-active {unit}");
    until(unit, secs(60), async || {
        vm.try_exec(&command, b"").await.0 == 0
    })
    .await;
}

#[tokio::test]
async fn the_daemon_set_holds_it_unless_the_agent_dies() {
    let mut stage = Stage::start(crate::lastcall(), json!({"shutdownDelay": "280s"})).await;
    let (low, high) = (
        stage.workloads.pod("low", secs(12)),
        stage.workloads.pod("high", secs(1)),
    );
    // The agent's own containers are older than the hold, and these are newer.
    wait_for_hold(&stage.vm, "lastcall-agent-hold").await;
    stage.run([low, high.priority(1000)]).await;
    let asked = in_background(&stage.vm, POWER_OFF).await;
    stage.vm.wait_off(secs(200)).await;
    let [low, high] = ["low", "high"].map(|name| stage.workloads.report(name).times_since(asked));
    println!(
        "low {low:.1?}, high {high:.1?}, off after {:.1?}",
        asked.elapsed()
    );
    assert!(low.end < high.start, "the pods were stopped out of order");
    let node = stage.node().await;
    assert!(
        marks::label(&node) == Some("shutdown") && marks::is_acked(&node),
        "{node}"
    );
    assert_eq!(marks::notice(&node)["progress"]["outcome"], "clean");

    stage.boot_again().await;
    until("the marks to go", secs(60), async || {
        marks::is_unmarked(&stage.node().await)
    })
    .await;
    stage
        .run([stage.workloads.pod("slow", secs(3600)).grace(3600)])
        .await;
    wait_for_hold(&stage.vm, "lastcall-agent-hold").await;
    let asked = in_background(
        &stage.vm,
        &format!("{POWER_OFF}; sleep 10; pkill -KILL -x lastcall"),
    )
    .await;
    // A living agent would have held it for 278 s.
    stage.vm.wait_off(secs(200)).await;
    println!(
        "with the agent killed at 12 s: off after {:.1?}",
        asked.elapsed()
    );
    assert!(stage.workloads.report("slow").sigterm.is_some());
}

#[tokio::test]
async fn the_unit_holds_it_with_the_users_own_units_running() {
    const PROBE: &str = "sleep 8; systemctl is-active nginx >/var/lib/seen";
    net::bridge().await;
    let imds = Imds::start_on(HOST_IP, "web-1");
    let mut vm = Vm::boot("web-1").await;
    plain::install(&vm, &imds, "").await;
    let configure = async |vm: &Vm, script: &str| {
        let config = json!({"shutdownDelay": "280s", "phases": [{"name": "save", "commands": [{"run": ["sh", "-c", script]}]}]});
        vm.write("/etc/lastcall/config.yaml", config.to_string())
            .await;
        vm.exec("systemctl enable --now nginx && systemctl restart lastcall")
            .await;
        wait_for_hold(vm, "lastcall-hold").await;
        until("the limit", secs(30), async || {
            vm.shutdown_limit().await == secs(280)
        })
        .await;
    };
    configure(&vm, PROBE).await;
    in_background(&vm, POWER_OFF).await;
    vm.wait_off(secs(200)).await;
    vm.boot_again().await;
    assert_eq!(vm.exec("cat /var/lib/seen").await.trim(), "active");

    configure(&vm, "sleep 3600").await;
    let asked = in_background(
        &vm,
        &format!("{POWER_OFF}; sleep 5; pkill -KILL -x lastcall"),
    )
    .await;
    vm.wait_off(secs(200)).await;
    println!(
        "with the agent killed at 7 s: off after {:.1?}",
        asked.elapsed()
    );
}
