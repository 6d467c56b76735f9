//! An API server that hangs, fails or lies, and what the verdict then says.

use lastcall_core::action::Action;
use lastcall_core::agent::Input;
use lastcall_core::pod::Answer;
use lastcall_core::protocol::{AckResult, Ending, Outcome, StoppedBy};

use crate::bench::Bench;
use crate::case::{Case, Cue, NEVER, event, pod};

fn stopped_by(run: &Bench) -> Option<StoppedBy> {
    run.report().1.rows[0].record.by
}

#[test]
fn a_silent_api_server_is_sent_a_bounded_number_of_requests() {
    let one = |n: u32| pod(&format!("p{n}"), 0, 30, 0).with(|w| w.pod.workload = n.to_string());
    let case = Case::new("", (0..250).map(one)).with(|case| case.latency = NEVER);
    let run = case.preempt(32_000).run();
    let deletes = run.times(|action| matches!(action, Action::Delete(_)));
    assert_eq!((run.evictions().len(), deletes.len()), (96, 16));
}

#[test]
fn evictions_that_hang_keep_no_other_pod_from_its_stop() {
    let hanging = |n: u32| pod(&format!("p{n}"), 0, 30, 100).with(|w| w.hangs = true);
    let run = Case::new("", (0..110).map(hanging)).preempt(32_000).run();
    assert_eq!(run.ended.len(), 110);
    assert_eq!(run.finished().1, Outcome::Clean);
}

#[test]
fn an_eviction_is_resent_only_when_its_pod_cannot_wait() {
    let sent = |deadline| {
        let case = Case::new("", [pod("a", 0, 30, 0)]).with(|case| case.latency = 5000);
        case.preempt(deadline).run().evictions()
    };
    assert_eq!(sent(302_000), [0]);
    assert_eq!(
        sent(32_000),
        [0, 4500],
        "3 s before the delete would be due"
    );
}

#[test]
fn errors_and_silence_lead_to_a_delete_that_overrides_nothing() {
    let lies = [Answer::Failed("HTTP 500".into()), Answer::NotFound];
    let failing = lies.map(|lie| pod("a", 0, 10, 0).with(|w| w.lie = Some(lie)));
    let silent = pod("a", 0, 10, 0).with(|w| w.hangs = true);
    for a in failing.into_iter().chain([silent]) {
        let run = Case::new("", [a]).preempt(32_000).run();
        assert_eq!(run.deleted("a"), Some((17_000, 10)));
        assert_eq!(stopped_by(&run), Some(StoppedBy::Fallback));
        assert_eq!(run.finished(), (17_000, Outcome::Clean));
    }
}

#[test]
fn no_reply_ends_a_pod_that_is_still_listed() {
    for lie in [Answer::NotFound, Answer::Accepted] {
        let a = pod("a", 0, 10, 0).with(|w| w.lie = Some(lie));
        let case = Case::new("", [a]).imds(0, [event("Terminate", 62_000)]);
        let run = (1..15)
            .fold(case, |case, n| case.at(n * 4000, Cue::ListPods))
            .run();
        assert!(run.evictions().len() > 1);
        assert_eq!(run.approved(), [run.ended["a"]]);
    }
}

#[test]
fn a_new_agent_does_not_take_a_falsely_accepted_pod_for_its_own_replacement() {
    let a = pod("a", 0, 10, 0).with(|w| {
        w.lie = Some(Answer::Accepted);
        w.pod.ignores_cordon = true;
    });
    let terminate = || [event("Terminate", 62_000)];
    let case = Case::new("", [a]).imds(0, terminate());
    let run = case.at(2000, Cue::Restart(0)).imds(2000, terminate()).run();
    assert_eq!(run.evictions(), [0, 2000]);
    assert_eq!(run.approved(), [0; 0]);
}

#[test]
fn a_pod_that_outlasts_its_cut_grace_is_killed_and_one_that_exited_is_not() {
    let ending = |exit: Option<u64>| {
        let case = Case::new("", [pod("a", 0, 60, NEVER)]).with(|case| case.immortal = true);
        let exits = exit.into_iter();
        let case = exits.fold(case, |case, at| {
            case.input(at, Input::PodExited("a".into()))
        });
        let run = case.preempt(32_000).run();
        (run.report().1.rows[0].record.ending, run.finished().1)
    };
    assert_eq!(ending(None), (Some(Ending::Killed), Outcome::Unclean));
    assert_eq!(
        ending(Some(28_000)),
        (Some(Ending::Unknown), Outcome::Clean)
    );
}

#[test]
fn an_ack_with_an_unknown_result_ends_the_wait_and_approves_nothing() {
    let case = Case::new("", []).with(|case| case.ack = (500, AckResult::Unknown));
    let run = case.imds(0, [event("Terminate", 302_000)]).run();
    assert_eq!(
        (run.finished(), run.approved()),
        ((500, Outcome::Unclean), vec![])
    );
}
