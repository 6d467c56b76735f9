//! Tests of the undo stack, which is fed by hand.

use super::*;
use crate::config::Config;
use crate::protocol::{Reason, Source};
use crate::task::tasks;

/// The tasks of one phase called `p`.
fn config(phase: &str) -> Vec<Task> {
    let yaml = format!("phases: [{{name: p, {phase}}}]");
    tasks(&Config::parse(yaml.as_bytes(), "test").unwrap().base())
}

fn command(run: &str, undo: &str) -> Vec<Task> {
    config(&format!("commands: [{{run: [sh, {run}], undo: [{undo}]}}]"))
}

fn after_running(config: &[Task]) -> UndoStack {
    let mut stack = UndoStack::default();
    for task in config {
        stack.on_task_started(task, "drain", Environment::new());
        stack.on_task_ended(&task.name, Ending::Clean);
    }
    stack
}

fn notice(id: &str, stack: &UndoStack) -> Notice {
    let deadline = jiff::Timestamp::UNIX_EPOCH;
    let mut notice = Notice::new(id.into(), Source::Imds, Reason::Reboot, deadline);
    notice.added.tasks = stack.names();
    notice
}

/// A new agent's stack, which has read the journal of `before`.
fn restarted(before: &UndoStack) -> UndoStack {
    let bytes = serde_json::to_vec(before.journal()).unwrap();
    let mut stack = UndoStack::default();
    stack.on_journal_read(Journal::parse(&bytes).unwrap(), true);
    stack
}

/// Polls, and gives the unit or the argv of the undo that starts.
fn next(stack: &mut UndoStack, ms: u64, config: &[Task]) -> Option<String> {
    let mut step = Step::at(ms);
    stack.poll(&mut step, config, true);
    step.finish()
        .actions
        .iter()
        .find_map(|action| match action {
            Action::Undo(task) => Some(
                task.command()
                    .map_or(task.name.clone(), |c| c.undo.join(" ")),
            ),
            _ => None,
        })
}

fn undo_all(stack: &mut UndoStack, config: &[Task]) -> Vec<String> {
    let mut undone = Vec::new();
    while let Some(undo) = next(stack, 0, config) {
        undone.push(undo);
        stack.on_undo_ended(Moment(0), UndoResult::Done);
    }
    undone
}

fn fail(stack: &mut UndoStack, ms: u64, error: &str) -> Option<Observation> {
    stack.on_undo_ended(Moment(ms), UndoResult::Failed(error.into()))
}

#[test]
fn the_pause_doubles_up_to_a_minute_and_only_a_new_error_is_reported() {
    let mut stack = after_running(&config("units: [a.service]"));
    let mut tries = Vec::new();
    let mut reports = Vec::new();
    for second in 0..200 {
        if next(&mut stack, second * 1000, &[]).is_some() {
            tries.push(second);
            let error = if second < 10 { "early" } else { "late" };
            reports.extend(fail(&mut stack, second * 1000, error).map(|_| second));
        }
    }
    assert_eq!(tries, [0, 2, 6, 14, 30, 62, 122, 182]);
    assert_eq!(reports, [0, 14]);
    assert_eq!(stack.names(), ["a.service"]);
}

#[test]
fn a_slow_failure_starves_neither_a_first_try_nor_another_retry() {
    let mut stack = after_running(&config("units: [a.service, b.service]"));
    for (round, unit) in (0..).zip(["b.service", "a.service", "b.service", "a.service"]) {
        assert_eq!(next(&mut stack, round * 90_000, &[]).unwrap(), unit);
        fail(&mut stack, (round + 1) * 90_000, "timed out");
    }
}

#[test]
fn a_retry_takes_the_undo_of_the_same_command_only() {
    let mut stack = after_running(&command("a", "typo"));
    let tries = [
        (command("a", "mended"), Some("typo")),
        (command("b", "wrong"), Some("typo")),
        (command("a", "mended"), Some("mended")),
        (config("commands: [{run: [sh, a]}]"), None),
    ];
    for (minute, (config, expected)) in (0..).zip(tries) {
        let ms = minute * 60_000;
        assert_eq!(next(&mut stack, ms, &config).as_deref(), expected);
        fail(&mut stack, ms, "no");
    }
    assert!(stack.is_empty());
}

#[test]
fn two_commands_that_have_had_one_name_are_both_undone() {
    let first = after_running(&command("a", "undo-a"));
    let edited = command("b", "undo-b");
    let mut second = restarted(&first);
    second.inherit(&notice("drain", &first), &edited);
    second.on_listed_in("later");
    second.on_task_started(&edited[0], "later", Environment::new());

    let mut third = restarted(&second);
    third.inherit(&notice("later", &second), &[]);
    assert_eq!(undo_all(&mut third, &[]), ["undo-b", "undo-a"]);
}

#[test]
fn a_notice_that_lags_behind_the_journal_repeats_nothing() {
    let mut first = after_running(&command("a", "undo-a"));
    let stale = notice("drain", &first);
    undo_all(&mut first, &[]);
    let mut second = restarted(&first);
    assert!(second.inherit(&stale, &command("b", "undo-b")).is_empty());
    assert!(second.is_empty());
}

#[test]
fn the_journal_of_another_drain_is_not_used() {
    let old = after_running(&command("a", "undo-a"));
    let mut stack = restarted(&old);
    stack.inherit(&notice("another", &old), &command("b", "undo-b"));
    assert_eq!(undo_all(&mut stack, &[]), ["undo-b"]);
}

#[test]
fn a_journal_that_comes_late_overrules_the_config() {
    let simulation = after_running(&command("a", "undo-a"));
    let mut stack = UndoStack::default();
    stack.inherit(&notice("drain", &simulation), &command("b", "undo-b"));
    stack.on_journal_read(simulation.journal().clone(), false);
    assert_eq!(undo_all(&mut stack, &[]), ["undo-a"]);
}

#[test]
fn a_name_that_neither_the_journal_nor_the_config_has_is_never_run() {
    let forged = notice("drain", &after_running(&config("units: [evil.service]")));
    let mut stack = UndoStack::default();
    assert_eq!(stack.inherit(&forged, &[]), ["evil.service"]);
    assert!(stack.is_empty());
}

#[test]
fn dependents_outlast_a_restart_and_a_second_stop_which_the_undo_waits_for() {
    let units = config("units: [a.service]");
    let mut first = after_running(&units);
    first.on_dependents_found("a.service", vec!["b.service".into()]);
    let mut second = restarted(&first);
    second.inherit(&notice("drain", &first), &units);
    second.on_task_started(&units[0], "drain", Environment::new());
    assert_eq!(next(&mut second, 0, &units), None);
    second.on_task_ended("a.service", Ending::Idle);
    assert_eq!(next(&mut second, 0, &units).unwrap(), "a.service");
    assert_eq!(second.in_flight().unwrap().dependents, ["b.service"]);
}

#[test]
fn only_the_removal_of_a_notice_that_was_seen_gives_up_a_failed_undo() {
    let mut stack = after_running(&config("units: [a.service]"));
    next(&mut stack, 0, &[]);
    fail(&mut stack, 0, "no");
    let marked = Some(notice("drain", &stack));
    let mut is_given_up_at = |version: &str, notice: Option<Notice>| {
        let node = Node {
            resource_version: version.into(),
            notice: notice.into(),
            ..Node::default()
        };
        stack.on_node(&mut Step::at(0), &node);
        stack.is_empty()
    };
    assert!(!is_given_up_at("1", None), "the notice was never written");
    assert!(!is_given_up_at("2", marked));
    assert!(!is_given_up_at("1", None), "the list is stale");
    assert!(is_given_up_at("3", None));
    assert_eq!(*stack.journal(), Journal::default());
}

#[test]
fn a_task_that_an_earlier_drain_left_on_the_stack_is_still_undone_in_reverse_order() {
    let tasks = config("units: [a.service], commands: [{run: [stop], undo: [start]}]");
    let mut stack = after_running(&tasks[1..]);
    for task in &tasks {
        stack.on_task_started(task, "next", Environment::new());
        stack.on_task_ended(&task.name, Ending::Clean);
    }
    let mut next_agent = restarted(&stack);
    next_agent.take_over_left_behind();
    assert_eq!(undo_all(&mut stack, &tasks), ["start", "a.service"]);
    assert_eq!(undo_all(&mut next_agent, &tasks), ["start", "a.service"]);
}

#[test]
fn an_older_notice_does_not_reorder_what_has_been_run_since() {
    let tasks = config("units: [a.service], commands: [{run: [stop], undo: [start]}]");
    let stale = notice("older", &after_running(&tasks[1..]));
    let mut stack = after_running(&tasks);
    stack.inherit(&stale, &tasks);
    assert_eq!(undo_all(&mut stack, &tasks), ["start", "a.service"]);
}

#[test]
fn a_task_that_is_run_again_after_its_undo_comes_last_in_the_journal_too() {
    let tasks = config("units: [a.service, b.service]");
    let mut stack = after_running(&tasks);
    next(&mut stack, 0, &tasks);
    fail(&mut stack, 0, "no");
    assert_eq!(undo_all(&mut stack, &tasks), ["a.service"]);
    stack.on_task_started(&tasks[0], "next", Environment::new());
    let mut next_agent = restarted(&stack);
    next_agent.take_over_left_behind();
    assert_eq!(next_agent.names(), stack.names());
    assert_eq!(stack.names(), ["b.service", "a.service"]);
}

#[test]
fn an_older_notice_does_not_start_a_unit_that_no_drain_found_running() {
    let tasks = config("units: [a.service]");
    let mut first = UndoStack::default();
    first.on_task_started(&tasks[0], "older", Environment::new());
    let stale = notice("older", &first);
    first.on_task_ended("a.service", Ending::Idle);

    let mut second = restarted(&first);
    second.on_task_started(&tasks[0], "newer", Environment::new());
    second.on_task_ended("a.service", Ending::Idle);
    assert!(second.inherit(&stale, &tasks).is_empty());
    assert!(second.is_empty());
}

#[test]
fn a_unit_that_is_still_stopping_keeps_its_place_when_a_new_drain_takes_over() {
    let tasks = config("units: [a.service, b.service]");
    let mut stack = after_running(&tasks[..1]);
    stack.on_task_started(&tasks[1], "drain", Environment::new());
    stack.inherit(&notice("drain", &stack), &tasks);
    assert_eq!(stack.names(), ["a.service", "b.service"]);
}
