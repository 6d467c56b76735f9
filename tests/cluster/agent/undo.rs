//! Undos that fail, the journal of what really ran, and one agent for each state directory.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use lab::Signal;
use serde_json::{Value, json};

use super::plain::*;
use super::rig::*;

/// A command whose undo fails until the gate is open.
fn stubborn() -> Value {
    json!({"run": sh("true"), "undo": sh(r#"note try; [ -e "$OUT/gate" ] || exit 3"#)})
}

/// Drains, kills the agent, and cancels the event.
async fn leave_drained(vm: &Plain, config: &Value) -> String {
    let agent = vm.agent(config).await;
    let event = vm.announce("Reboot", 800);
    let is_over = |state: &Value| state["notice"]["progress"]["outcome"].is_string();
    vm.saved("the outcome", is_over).await;
    agent.kill();
    vm.imds.remove(&event.id);
    event.id
}

async fn restored(vm: &Plain) {
    vm.saved("the restore", |state| state["notice"].is_null())
        .await;
}

#[tokio::test]
async fn a_failed_undo_is_shown_and_retried_by_each_agent_and_lb_is_503_until_it_works() {
    let vm = Plain::new().await;
    let config = in_turn(&[service("a"), stubborn()]);
    leave_drained(&vm, &config).await;
    let agent = vm.agent(&config).await;
    assert_eq!(vm.noted(4).await, ["stop a", "try", "start a", "try"]);
    assert_eq!(code(&agent, "/lb").await, 503);
    let up = r#"up{dependency="undo"}"#;
    assert_eq!(metric(&agent, up).await, 0.0);
    let status = status_where(&agent, "a fault", |s| s["faults"]["undo"].is_string()).await;
    assert_has(status["faults"]["undo"].as_str().unwrap(), "state.json");
    assert_eq!(lines_with(&agent, "cannot undo"), 1);
    agent.signal(Signal::TERM);
    agent.succeed(SOON).await;

    let socket = tokio::net::UnixDatagram::bind(vm.path("notify")).unwrap();
    let command = vm.command(&config).env("NOTIFY_SOCKET", vm.path("notify"));
    let agent = command.start().await;
    lab::until("the status line", SOON, async || {
        let mut buffer = [0; 1024];
        let length = socket.recv(&mut buffer).await.unwrap();
        String::from_utf8_lossy(&buffer[..length]).contains("STATUS=Degraded: cannot undo p1#1:sh")
    })
    .await;
    vm.open_gate();
    idle(&agent).await;
    assert_eq!(code(&agent, "/lb").await, 200);
    assert_eq!(metric(&agent, up).await, 1.0);
    assert_eq!(vm.notes().iter().filter(|n| *n == "start a").count(), 1);
}

#[tokio::test]
async fn deleting_the_state_file_gives_up_an_undo_that_cannot_work() {
    let vm = Plain::new().await;
    let config = in_turn(&[stubborn()]);
    leave_drained(&vm, &config).await;
    let agent = vm.agent(&config).await;
    vm.noted(2).await;
    std::fs::remove_file(vm.path("state/state.json")).unwrap();
    idle(&agent).await;
    agent.wait_for_log("gave up", SOON).await;
}

#[tokio::test]
async fn the_service_finishes_what_a_simulation_with_another_config_could_not_undo() {
    let vm = Plain::new().await;
    let _agent = vm.agent(&in_turn(&[service("other")])).await;
    let command = vm.command(&in_turn(&[stubborn()]));
    let simulation = command.args(&["--simulate-preemption=10m"]).spawn();
    assert_eq!(simulation.wait(SOON).await.code(), Some(1));
    vm.open_gate();
    restored(&vm).await;
    assert!(vm.notes().len() >= 2 && vm.notes().iter().all(|note| note == "try"));
}

#[tokio::test]
async fn after_an_edit_and_a_restart_what_really_ran_is_undone() {
    let vm = Plain::new().await;
    let first = json!({
        "run": sh(r#"grep -q s3cret "$OUT/state/undo.json" && note recorded"#),
        "undo": sh("note start a $LASTCALL_EVENT_ID"),
    });
    let event_id = leave_drained(&vm, &in_turn(&[first])).await;
    let journal = vm.path("state/undo.json");
    let state = std::fs::read_to_string(vm.path("state/state.json")).unwrap();
    assert!(!state.contains("s3cret"));
    let mode = journal.metadata().map(|m| m.permissions().mode() & 0o777);

    let _agent = vm.agent(&in_turn(&[service("b")])).await;
    restored(&vm).await;
    // The new agent may resume the drain before it hears that the event is gone.
    let notes = vm.notes();
    let count = |note: &str| notes.iter().filter(|n| *n == note).count();
    assert_eq!(count("start b"), count("stop b"), "{notes:?}");
    assert_eq!(count(&format!("start a {event_id}")), 1, "{notes:?}");
    assert_eq!((count("recorded"), mode.unwrap()), (1, 0o600));
    lab::until("the journal to go", SOON, async || !journal.exists()).await;
}

#[tokio::test]
async fn a_journal_that_is_missing_damaged_or_open_to_others_leaves_it_to_the_config() {
    let spoiled_by = async |script: &str| {
        let vm = Plain::new().await;
        leave_drained(&vm, &in_turn(&[service("a")])).await;
        let mut spoil = Command::new("sh");
        lab::process::run(spoil.args(["-c", script]).current_dir(vm.path("state"))).await;
        let edited = with(service("a"), json!({"undo": sh("note from the config")}));
        let _agent = vm.agent(&in_turn(&[edited])).await;
        restored(&vm).await;
        assert_eq!(vm.notes(), ["stop a", "from the config"], "{script}");
    };
    tokio::join!(
        spoiled_by("rm undo.json"),
        spoiled_by("truncate -s 30 undo.json"),
        spoiled_by("chmod 666 undo.json"),
    );
}

#[tokio::test]
async fn a_journal_on_a_disk_that_hangs_stops_neither_the_drain_nor_the_undo() {
    let vm = Plain::new().await;
    // Opening a pipe that has no writer blocks, as a dead disk does.
    lab::process::run(Command::new("mkfifo").arg(vm.path("state/undo.json"))).await;
    let agent = vm.agent(&in_turn(&[service("a")])).await;
    let event = vm.announce("Preempt", 600);
    assert_eq!(drained(&agent).await["outcome"], "clean");
    vm.imds.remove(&event.id);
    idle(&agent).await;
    assert_eq!(vm.notes(), ["stop a", "start a"]);
    agent.signal(Signal::TERM);
    agent.succeed(SOON).await;
}

#[tokio::test]
async fn a_second_agent_is_refused_but_not_the_successor_of_one_that_was_killed() {
    let vm = Plain::new().await;
    let config = in_turn(&[json!({"run": sh(&format!("note begun; {WAIT}"))})]);
    let first = vm.agent(&config).await;
    let second = vm.command(&config).spawn();
    assert_eq!(second.wait(SOON).await.code(), Some(2));
    assert_has(&second.output(), "another agent is already running");
    assert_eq!(vm.logind.locks().len(), 1);
    let _dry_run = vm.command(&config).args(&["--dry-run"]).start().await;

    vm.announce("Preempt", 600);
    vm.noted(1).await;
    first.signal(Signal::KILL);
    let _third = vm.agent(&config).await;
    vm.noted(2).await;
    vm.open_gate();
}
