//! Restarts, restores and made-up notices.

use std::time::Duration;

use lastcall_core::action::{Action, Exit};
use lastcall_core::agent::{Input, Mode};
use lastcall_core::protocol::{self, Node, Notice, Outcome, Reason, Source, Stored};

use crate::case::{Case, Cue, HIGH, NEVER, clock, event, pod, started};

fn two_slow_pods() -> Case {
    Case::new("", [pod("a", 0, 60, NEVER), pod("b", HIGH, 60, 0)])
}

fn restore_by_hand(node: &mut Node) {
    protocol::restore(node).unwrap().apply(node);
}

fn rehearse(node: &mut Node) {
    let (source, deadline) = (Source::Rehearsal, clock(32_000).wall);
    let mut notice = Notice::new("play".into(), source, Reason::SpotEviction, deadline);
    notice.expires = Some(clock(90_000).wall);
    node.notice = Some(notice).into();
}

#[test]
fn a_restarted_agent_keeps_the_id_and_the_times_even_with_imds_silent() {
    let case = two_slow_pods().preempt(32_000).at(5000, Cue::Restart(0));
    let run = case.run();
    assert_eq!((run.asked("b"), run.drains()), (Some((15_000, 15)), 1));
    assert_eq!(run.restored(), [0; 0]);
}

#[test]
fn a_restarted_agent_carries_on_with_a_reboot_that_has_started() {
    for (boot, caches) in [(None, 0), (Some(Cue::Reboot), 0), (Some(Cue::Reboot), 900)] {
        let case = Case::new("", [pod("a", 0, 5, 0)]);
        let case = case.with(|case| case.cues.extend(boot.map(|cue| (0, cue))));
        let case = case.with(|case| case.pods[0].hangs = true).imds(0, []);
        let case = case.imds(1000, [started("Reboot")]);
        let case = case.at(2000, Cue::Restart(caches));
        let run = case.imds(2500, [started("Reboot")]).run();
        assert!(run.ended.contains_key("a"), "caches after {caches} ms");
    }
}

#[test]
fn a_restarted_agent_does_not_finish_a_drain_twice() {
    let case = Case::new("", [pod("a", 0, 30, 1000)]).ack_after(400);
    let case = case.preempt(32_000).at(9000, Cue::Restart(0));
    let run = case.imds(9100, [started("Preempt")]).run();
    assert_eq!(run.finished(), (1000, Outcome::Clean));
    let progress = run.notices().last().unwrap().progress.clone().unwrap();
    assert_eq!(progress.ack_ms.zip(progress.finished_ms), Some((400, 1000)));
}

#[test]
fn a_notice_that_imds_has_dropped_is_not_taken_up_again() {
    let case = two_slow_pods().preempt(32_000);
    let case = case.at(5000, Cue::Restart(500)).imds(5100, []);
    let run = case.imds(20_000, []).run();
    assert_eq!((run.asked("b"), run.restored()), (None, vec![20_000]));
}

#[test]
fn a_cancelled_shutdown_lends_its_deadline_to_no_event() {
    let case = Case::new("", [pod("a", 0, 10, 0).refused_until(NEVER)]);
    let case = case.imds(0, [event("Reboot", 900_000)]);
    let case = case.shutdown(1000, 33_000).at(5000, Cue::Restart(0));
    let run = case.no_shutdown(5000).run();
    assert_eq!((run.deleted("a"), run.restored()), (None, vec![]));
}

#[test]
fn after_a_reboot_the_marks_stay_until_imds_drops_the_event_or_stays_silent() {
    let case = two_slow_pods().imds(0, [event("Reboot", 60_000)]);
    let case = case.at(100_000, Cue::Reboot);
    assert_eq!(case.clone().run().restored(), [230_000]);
    let run = case.imds(101_000, [started("Reboot")]).imds(600_000, []);
    let run = run.run();
    assert_eq!((run.restored(), run.drains()), (vec![600_000], 1));
}

#[test]
fn units_are_started_again_last_first_by_whichever_agent_is_there() {
    let config = "phases: [{name: p, time: 1s, units: [a.service, b.service]}]";
    let case = Case::new(config, []).preempt(32_000);
    let run = case.at(5000, Cue::Restart(0)).imds(9000, []).run();
    let undone = run.actions.iter().filter_map(|(at, action)| match action {
        Action::Undo(task) => Some((*at, task.name.as_str())),
        _ => None,
    });
    let expected = [(9000, "b.service"), (10_000, "a.service")];
    assert_eq!(undone.collect::<Vec<_>>(), expected);
    assert_eq!(run.times(|a| matches!(a, Action::Run { .. })), [0, 0]);
    assert_eq!(run.restored(), [11_000]);
}

#[test]
fn the_marks_come_back_during_a_drain_but_not_after_it() {
    let case = Case::new("", [pod("a", 0, 30, 5000)]).preempt(32_000);
    let marked = |at| {
        let run = case.clone().at(at, Cue::Edit(restore_by_hand)).run();
        (run.node.is_marked(), run.node.unschedulable)
    };
    assert_eq!([marked(2000), marked(9000)], [(true, true), (false, false)]);
}

#[test]
fn a_notice_that_is_removed_or_garbled_during_a_drain_strands_no_mark() {
    let remove: fn(&mut Node) = |node| node.notice = Stored::Absent;
    let garble: fn(&mut Node) = |node| node.notice = Stored::Unreadable("garbled".into());
    for (at, edit) in [(2000, remove), (2000, garble), (9000, garble)] {
        let case = Case::new("", [pod("a", 0, 30, 5000)]).preempt(32_000);
        let run = case.at(at, Cue::Edit(edit)).imds(20_000, []).run();
        assert_eq!(run.restored(), [20_000]);
        assert!(!run.node.is_marked() && !run.node.unschedulable);
    }
}

#[test]
fn a_list_from_before_the_mark_is_not_a_restore() {
    let case = Case::new("", [pod("a", 0, 30, 5000)]);
    let real = case.clone().preempt(32_000).at(9000, Cue::StaleList).run();
    assert!(real.node.is_marked());
    let simulate = Input::Simulate {
        reason: Reason::SpotEviction,
        notice: Duration::from_secs(32),
    };
    let case = case.with(|case| case.mode = Mode::Simulation);
    let run = case.input(0, simulate).at(100, Cue::StaleList).run();
    assert_eq!(run.finished(), (5000, Outcome::Clean));
    assert!(!run.node.is_marked() && !run.node.unschedulable);
}

#[test]
fn sigterm_ends_an_idle_agent_at_once_and_a_busy_one_after_its_drain() {
    let exit = |case: Case| {
        let run = case.input(1000, Input::Stop { at_once: false }).run();
        run.times(|action| *action == Action::Exit(Exit::Fine))
    };
    let case = Case::new("", [pod("a", 0, 30, 5000)]);
    assert_eq!(exit(case.clone()), [1000]);
    assert_eq!(exit(case.preempt(32_000)), [5000]);
}

#[test]
fn a_rehearsal_respects_budgets_expires_and_gives_way() {
    let case = Case::new("", [pod("a", 0, 10, 0).refused_until(NEVER)]);
    let case = case.at(0, Cue::Edit(rehearse));
    let run = case.clone().run();
    assert_eq!((run.deleted("a"), run.restored()), (None, vec![90_000]));
    let run = case.imds(10_000, [event("Preempt", 42_000)]).run();
    assert_eq!((run.deleted("a"), run.drains()), (Some((27_000, 10)), 2));
    assert_eq!(run.restored(), [0; 0]);
}

#[test]
fn a_real_drain_never_turns_into_a_rehearsal_that_cannot_expire() {
    let case = two_slow_pods()
        .preempt(32_000)
        .at(1000, Cue::Edit(rehearse));
    let run = case.imds(1000, []).run();
    let mut made_up = run.notices().filter(|notice| notice.source.is_synthetic());
    assert!(made_up.all(|notice| notice.expires.is_some()));
    assert!(run.node.notice.is_absent());
}
