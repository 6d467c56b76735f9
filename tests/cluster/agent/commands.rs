//! The commands of a phase.

use std::path::Path;

use lab::{secs, until};
use serde_json::json;

use super::plain::*;
use super::rig::*;

#[tokio::test]
async fn a_command_gets_its_argv_untouched_and_the_event_in_its_environment() {
    let vm = Plain::new().await;
    let mut run = sh(
        r#"note "$1"; env | grep -E '^(LASTCALL_|NOTIFY_)' >"$OUT/env"; echo out; echo err >&2"#,
    );
    let odd = "two  words; $(true) *";
    run.as_array_mut()
        .unwrap()
        .extend([json!("sh"), json!(odd)]);
    let command = vm.command(&in_turn(&[json!({"run": run})]));
    let agent = command.env("NOTIFY_SOCKET", vm.path("none")).start().await;
    let event = vm.announce("Preempt", 100);
    assert_eq!(drained(&agent).await["outcome"], "clean");

    assert_eq!(vm.notes(), [odd]);
    let env = std::fs::read_to_string(vm.path("env")).unwrap();
    let value = |name: &str| {
        let prefix = format!("LASTCALL_{name}=");
        env.lines()
            .find_map(|l| l.strip_prefix(&prefix))
            .expect(name)
    };
    assert_eq!(
        [value("EVENT_TYPE"), value("EVENT_ID")],
        ["Preempt", &event.id]
    );
    assert!((70..=99).contains(&value("SECONDS_LEFT").parse::<u64>().unwrap()));
    assert!(value("DEADLINE").parse::<jiff::Timestamp>().unwrap() > jiff::Timestamp::now());
    assert!(!env.contains("NOTIFY_"), "{env}");
    for stream in [" out command=", " err command="] {
        agent.wait_for_log(stream, SOON).await;
    }
}

#[tokio::test]
async fn at_the_end_the_whole_process_group_is_stopped_even_if_it_ignores_sigterm() {
    let vm = Plain::new().await;
    let stubborn = sh("trap '' TERM; sleep 600 & note $!; note $$; wait");
    let leaves_a_child = sh("sleep 600 & note $!");
    let commands = [stubborn, leaves_a_child].map(|run| json!({"run": run}));
    let config = json!({"phases": [{"name": "all", "commands": commands}]});
    let agent = vm.agent(&config).await;
    let event = vm.announce("Preempt", 10);
    let pids = vm.noted(3).await;
    until("the processes to end", SOON, async || {
        !pids
            .iter()
            .any(|pid| Path::new(&format!("/proc/{pid}/cwd")).exists())
    })
    .await;
    assert!(event.at.elapsed() >= secs(6));
    assert_eq!(drained(&agent).await["outcome"], "unclean");
}

#[tokio::test]
async fn a_cancellation_ends_what_runs_and_undoes_in_reverse_only_what_was_begun() {
    let vm = Plain::new().await;
    let slow = sh(&format!(
        "trap 'note ended b; exit' TERM; note stop b; {WAIT}"
    ));
    let slow = with(service("b"), json!({"run": slow}));
    let agent = vm
        .agent(&in_turn(&[service("a"), slow, service("c")]))
        .await;
    let event = vm.announce("Reboot", 800);
    vm.noted(2).await;
    vm.imds.remove(&event.id);
    idle(&agent).await;
    let expected = ["stop a", "stop b", "ended b", "start b", "start a"];
    assert_eq!(vm.notes(), expected);
}

#[tokio::test]
async fn what_cannot_run_is_reported_at_the_start_and_stops_neither_the_drain_nor_the_undo() {
    let vm = Plain::new().await;
    let missing = json!({"run": ["/no/such/program"], "undo": ["/no/such/program"]});
    let failing = json!({"run": sh("exit 3"), "undo": sh("exit 4")});
    let agent = vm
        .agent(&in_turn(&[service("a"), missing, failing, service("z")]))
        .await;
    agent.wait_for_log("/no/such/program", SOON).await;
    let event = vm.announce("Terminate", 600);
    let progress = drained(&agent).await;
    assert_eq!(progress["outcome"], "unclean");
    assert_has(&progress["items"].to_string(), "exit status: 3");
    vm.imds.remove(&event.id);
    vm.noted(4).await;
    assert_eq!(code(&agent, "/lb").await, 503);
    assert_eq!(vm.notes(), ["stop a", "stop z", "start z", "start a"]);
    assert_eq!(vm.imds.approvals().len(), 0);
}

#[tokio::test]
async fn a_slow_command_keeps_running_while_the_next_phase_starts() {
    let vm = Plain::new().await;
    let slow = json!({"run": sh(&format!("{WAIT}; note saved"))});
    let mut config = in_turn(&[slow, service("b")]);
    (config["phases"][0]["time"], config["phases"][1]["time"]) = (json!("1s"), json!("10m"));
    let agent = vm.agent(&config).await;
    vm.announce("Preempt", 600);
    vm.noted(1).await;
    vm.open_gate();
    assert_eq!(drained(&agent).await["outcome"], "clean");
    assert_eq!(vm.notes(), ["stop b", "saved"]);
}

#[tokio::test]
async fn a_flood_of_output_is_cut_short_in_the_log_and_forges_no_line() {
    let vm = Plain::new().await;
    let noisy = sh(r"printf 'a\033[2J\rb\377\n'; head -c 3000000 /dev/zero | tr '\0' '\n'");
    let agent = vm.agent(&in_turn(&[json!({"run": noisy})])).await;
    vm.announce("Preempt", 600);
    assert_eq!(drained(&agent).await["outcome"], "clean");
    agent.wait_for_log("is not logged", SOON).await;
    assert!(agent.lines().len() < 1100);
    assert!(!agent.output().contains(['\x1b', '\r']));
}

#[tokio::test]
async fn a_tighter_notice_brings_a_running_commands_sigterm_forward() {
    let vm = Plain::new().await;
    let saves = sh(&format!("trap 'note saved; exit' TERM; note begun; {WAIT}"));
    let _agent = vm.agent(&in_turn(&[json!({"run": saves})])).await;
    vm.announce("Terminate", 900);
    vm.noted(1).await;
    let event = vm.announce("Preempt", 10);
    assert_eq!(vm.noted(2).await, ["begun", "saved"]);
    assert!(event.at.elapsed() >= secs(6));
}

#[tokio::test]
async fn a_new_notice_ends_a_slow_undo_before_it_stops_the_work_again() {
    let vm = Plain::new().await;
    let undo = sh(&format!(
        "trap 'note cut; exit 1' TERM; note undoing; {WAIT}; note undone"
    ));
    let agent = vm
        .agent(&in_turn(&[json!({"run": sh("note stop"), "undo": undo})]))
        .await;
    let first = vm.announce("Reboot", 800);
    drained(&agent).await;
    vm.imds.remove(&first.id);
    vm.noted(2).await;
    let second = vm.announce("Terminate", 300);
    assert_eq!(vm.noted(4).await, ["stop", "undoing", "cut", "stop"]);

    vm.open_gate();
    vm.imds.remove(&second.id);
    assert_eq!(vm.noted(6).await[4..], ["undoing", "undone"]);
}

#[tokio::test]
async fn a_failed_undo_is_a_fault_and_fails_a_simulation() {
    let vm = Plain::new().await;
    let config = in_turn(&[json!({"run": sh("true"), "undo": sh("exit 3")})]);
    let simulation = vm.command(&config).args(&["--simulate-preemption"]).spawn();
    assert_eq!(simulation.wait(SOON).await.code(), Some(1));

    let agent = vm.agent(&config).await;
    let status = status_where(&agent, "a fault", |s| s["faults"]["undo"].is_string()).await;
    assert_has(status["faults"]["undo"].as_str().unwrap(), "exit status: 3");
}

#[tokio::test]
async fn a_phase_that_lists_nothing_is_a_pause_until_its_after() {
    let vm = Plain::new().await;
    let phases = json!([
        {"name": "probe", "after": "3s"},
        {"name": "work", "commands": [{"run": sh("true")}]},
    ]);
    let agent = vm.agent(&json!({"phases": phases})).await;
    vm.announce("Terminate", 300);
    assert!(
        drained(&agent).await["items"][0]["askedMs"]
            .as_u64()
            .unwrap()
            >= 3000
    );
}
