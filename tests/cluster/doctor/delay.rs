//! The running agent: `shutdownDelay`, and the findings as a gauge.

use lab::imds::{Endpoint, Fault};
use lab::lastcall::Running;
use lab::{ApiProxy, millis, secs, stays, until};

use super::{Machine, expect, mentions};
use crate::install::installed;

const DROP_IN: &str = "run/systemd/logind.conf.d/zz-lastcall.conf";
const CONFIG: &str = "shutdownDelay: 90s\nphases: [{name: a, commands: [{run: [sleep, '1']}]}]";

async fn agent(machine: &Machine) -> Running {
    let agent = machine.lastcall(&["agent", "--standalone"], CONFIG);
    agent.start().await
}

async fn gauge_reads(agent: &Running, finding: &str, value: u8) {
    let line = format!("lastcall_doctor_findings{{finding=\"{finding}\"}} {value}\n");
    until(&line, secs(30), async || {
        agent
            .get("/metrics")
            .await
            .is_some_and(|(_, text)| text.contains(&line))
    })
    .await;
}

fn drop_in(machine: &Machine) -> Option<String> {
    std::fs::read_to_string(machine.root.path().join(DROP_IN)).ok()
}

#[tokio::test]
async fn a_limit_that_rises_late_is_read_back_with_the_lock_held_throughout() {
    let machine = Machine::new("web-1").await;
    machine.logind.set_limit(secs(5));
    machine.logind.set_limit_on_reload(secs(90), millis(500));
    let agent = agent(&machine).await;
    agent
        .wait_for_log("logind's limit is now 90s", secs(20))
        .await;
    gauge_reads(&agent, "delay-too-short", 0).await;
    assert!(
        drop_in(&machine)
            .unwrap()
            .ends_with("InhibitDelayMaxSec=90\n")
    );
    assert!(!agent.output().contains("delay-too-short"));
    assert_eq!(
        (machine.logind.locks().len(), machine.logind.held()),
        (1, 1)
    );
    assert_eq!(machine.logind.calls("KillUnit").len(), 1);
}

#[tokio::test]
async fn a_file_that_outranks_the_drop_in_is_named_and_the_lock_is_taken_anyway() {
    let machine = Machine::new("web-1").await;
    let winner = "/etc/systemd/logind.conf.d/zzz-site.conf";
    machine.set_delay(winner, 30);
    machine.logind.set_limit(secs(30));
    let agent = agent(&machine).await;
    gauge_reads(&agent, "delay-too-short", 1).await;
    agent.wait_for_log(winner, secs(5)).await;
    assert_eq!(machine.logind.held(), 1);
    assert!(machine.logind.calls("KillUnit").is_empty());
    let doctor = machine.lastcall(&["doctor", "--standalone"], CONFIG);
    let report = expect(doctor, &["delay-too-short"]).await;
    mentions(
        &report,
        &format!("raise or remove InhibitDelayMaxSec in {winner}"),
    );
}

#[tokio::test]
async fn a_higher_limit_is_never_lowered() {
    let machine = Machine::new("web-1").await;
    machine.logind.set_limit(secs(300));
    let first = agent(&machine).await;
    gauge_reads(&first, "delay-too-short", 0).await;
    assert_eq!(drop_in(&machine), None);
    assert!(machine.logind.calls("KillUnit").is_empty());
    drop(first);

    // The kubelet asks for more later, and the drop-in of an earlier agent is in its way.
    machine.set_delay(DROP_IN, 90);
    machine.set_delay("/etc/systemd/logind.conf.d/99-kubelet.conf", 300);
    machine.logind.set_limit(secs(90));
    machine.logind.set_limit_on_reload(secs(300), millis(0));
    let second = agent(&machine).await;
    second
        .wait_for_log("logind's limit is now 5m", secs(20))
        .await;
    assert!(drop_in(&machine).unwrap().ends_with("=300\n"));
}

#[tokio::test]
async fn the_gauge_follows_a_finding_and_the_api_server_is_left_alone_meanwhile() {
    let cluster = installed().await;
    let node = cluster.node().await;
    let proxy = ApiProxy::start(cluster);
    let machine = Machine::new(&node.vm).await;
    let agent = machine.lastcall(&["agent", "--node", &node.name], "ack: {required: false}");
    let agent = agent.kubeconfig(proxy.kubeconfig()).start().await;
    gauge_reads(&agent, "permission-missing", 0).await;
    let reviews = || proxy.requests("POST", "selfsubjectaccessreviews").len();
    until("the permissions to be checked", secs(20), async || {
        reviews() >= 12
    })
    .await;

    machine
        .imds
        .fail(Endpoint::Events, Fault::Status(500), usize::MAX);
    gauge_reads(&agent, "imds-unreachable", 1).await;
    let asked = reviews();
    stays("the API server to be left alone", secs(2), async || {
        reviews() == asked
    })
    .await;
    machine.imds.heal();
    gauge_reads(&agent, "imds-unreachable", 0).await;
    agent.wait_for_log("cleared", secs(5)).await;
    assert_eq!(agent.output().matches("imds-unreachable").count(), 2);
}
