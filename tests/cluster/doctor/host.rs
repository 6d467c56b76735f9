//! What any VM can have wrong, tried standalone.

use lab::imds::{Endpoint, Fault};
use lab::{Lastcall, secs};

use super::{Machine, expect, mentions};

const CONFIG: &str = "phases: [{name: a, commands: [{run: ['true'], undo: [/bin/true]}]}]\n";

fn doctor(machine: &Machine, more: &str) -> Lastcall {
    machine.lastcall(&["doctor", "--standalone"], &format!("{CONFIG}{more}"))
}

#[tokio::test]
async fn imds_and_the_vms_name() {
    let machine = Machine::new("web-1").await;
    let _lock = machine.lock("lastcall").await;
    machine.imds.fail(Endpoint::Events, Fault::Status(429), 1);
    let report = expect(doctor(&machine, ""), &[]).await;
    assert_eq!(report["seen"]["vm"], "web-1");

    machine.imds.set_tags(&[("lastcall.margin", "soon")]);
    let report = expect(doctor(&machine, ""), &["tag-ignored"]).await;
    mentions(&report, "lastcall.margin");
    machine.imds.fail(Endpoint::Instance, Fault::Garbage, 2);
    expect(doctor(&machine, ""), &["vm-name-unknown"]).await;
    let nowhere = doctor(&machine, "").env("LASTCALL_IMDS_URL", "http://127.0.0.1:1");
    expect(nowhere, &["imds-unreachable", "vm-name-unknown"]).await;
}

#[tokio::test]
async fn the_bus_and_the_locks() {
    let machine = Machine::new("web-1").await;
    expect(doctor(&machine, ""), &["lock-not-held"]).await;
    let _locks = [
        machine.lock("lastcall").await,
        machine.lock("kubelet").await,
    ];
    expect(doctor(&machine, ""), &["kubelet-graceful-shutdown"]).await;
    machine.logind.stop_bus();
    expect(doctor(&machine, ""), &["bus-unreachable"]).await;
    expect(
        doctor(&machine, "events: {shutdown: {action: ignore}}"),
        &[],
    )
    .await;
}

#[tokio::test]
async fn the_limit_and_the_file_that_sets_it() {
    let machine = Machine::new("web-1").await;
    let _lock = machine.lock("lastcall").await;
    machine.logind.set_limit(secs(5));
    let report = expect(doctor(&machine, ""), &["delay-too-short"]).await;
    mentions(&report, "set `shutdownDelay");

    let winner = "/usr/lib/systemd/logind.conf.d/unattended-upgrades-logind-maxdelay.conf";
    machine.set_delay("/etc/systemd/logind.conf.d/99-kubelet.conf", 120);
    machine.set_delay(winner, 30);
    machine.logind.set_limit(secs(30));
    let text = doctor(&machine, "shutdownDelay: 90s").spawn();
    assert_eq!(text.wait(secs(60)).await.code(), Some(1));
    for line in [
        &format!("30s, set by {winner}\n"),
        "problem: delay-too-short\n",
        "  fix: ",
    ] {
        assert!(text.stdout().contains(line), "{}", text.stdout());
    }
    assert!(machine.logind.calls("KillUnit").is_empty());
}

#[tokio::test]
async fn a_systemd_that_lets_azure_go_round_the_lock() {
    let machine = Machine::new("web-1").await;
    let _lock = machine.lock("lastcall").await;
    machine.write("/proc/sys/kernel/poweroff_cmd", "/sbin/poweroff\n");
    machine.logind.set_systemd_version("251");
    expect(doctor(&machine, ""), &[]).await;
    machine.logind.set_systemd_version("249.11-0ubuntu3.12");
    expect(doctor(&machine, ""), &["systemd-too-old"]).await;
    machine.write("/proc/sys/kernel/poweroff_cmd", "/bin/systemctl poweroff\n");
    expect(doctor(&machine, ""), &["host-restart-unheld"]).await;
}

#[tokio::test]
async fn commands_and_state() {
    let machine = Machine::new("web-1").await;
    let _lock = machine.lock("lastcall").await;
    let with = |config| machine.lastcall(&["doctor", "--standalone"], config);
    expect(with("{}"), &["nothing-to-stop"]).await;
    let bad =
        "phases: [{name: a, commands: [{run: [no-such], undo: [/etc/passwd]}, {run: [/usr]}]}]";
    let report = expect(with(bad), &["command-unrunnable"; 3]).await;
    for text in ["no-such cannot", "/etc/passwd cannot", "/usr cannot"] {
        mentions(&report, text);
    }
    let stateless = doctor(&machine, "").env("STATE_DIRECTORY", machine.root.path().join("none"));
    expect(stateless, &["state-unwritable"]).await;
}

#[tokio::test]
async fn a_plain_vm_tries_its_pool_with_a_token_of_its_own_cloud() {
    let machine = Machine::new("web-1").await;
    let _lock = machine.lock("lastcall").await;
    let arm = lab::Arm::start_plain();
    arm.set_pool("lb/web", [lab::arm::Member::nic("me", "web-1")]);
    machine
        .imds
        .set_compute(serde_json::json!({"azEnvironment": "AZURECHINACLOUD"}));
    let balanced = format!("loadBalancer: {}", arm.settings());
    let report = expect(doctor(&machine, &balanced), &[]).await;
    assert_eq!(report["seen"]["pools"], "1 of 1 can be written");
    let requests = machine.imds.requests();
    assert!(
        requests
            .iter()
            .any(|it| it.uri.contains("management.core.chinacloudapi.cn"))
    );
}
