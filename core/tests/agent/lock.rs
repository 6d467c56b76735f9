//! When a shutdown is let through.

use lastcall_core::agent::Input;
use lastcall_core::protocol::{AckResult, Outcome};

use crate::case::{Case, Cue, NEVER, event, pod, started};

fn needing(ms: u64) -> Case {
    Case::new("", [pod("a", 0, 600, ms)])
}

#[test]
fn the_lock_waits_for_the_pods_and_the_ack_until_the_end() {
    let released = |needs, ack| {
        let case = needing(needs).ack_after(ack);
        case.shutdown(0, 32_000).run().released()
    };
    assert_eq!(released(3000, 1000), [3000]);
    assert_eq!(released(3000, 7000), [7000]);
    assert_eq!(released(3000, NEVER), [30_000]);
}

#[test]
fn a_failed_ack_or_a_deleted_node_ends_the_wait() {
    let failed = needing(0).with(|case| case.ack = (4000, AckResult::Failed));
    let failed = failed.shutdown(0, 32_000).run();
    assert_eq!(failed.released(), [4000]);
    assert_eq!(failed.finished().1, Outcome::Unclean);
    let deleted = needing(0).ack_after(NEVER).shutdown(0, 32_000);
    let deleted = deleted.input(5000, Input::NodeListed(None)).run();
    assert_eq!(deleted.released(), [5000]);
}

#[test]
fn a_late_reply_does_not_bring_a_deleted_node_back() {
    let case = needing(3000).ack_after(NEVER).shutdown(0, 32_000);
    let late = Input::Written(Ok(case.node.clone()));
    let case = case.input(1000, Input::NodeListed(None)).input(1001, late);
    assert_eq!(case.run().released(), [3000]);
}

#[test]
fn a_late_not_found_does_not_hide_the_node_that_registered_since() {
    let case = needing(0).ack_after(4000).shutdown(0, 32_000);
    let late = Input::NodeInPlaceOf {
        uid: "an earlier Node".into(),
        found: None,
    };
    assert_eq!(case.input(1000, late).run().released(), [4000]);
}

#[test]
fn an_earlier_deadline_bounds_the_lock() {
    let case = needing(0).ack_after(NEVER).preempt(32_000);
    assert_eq!(case.shutdown(5000, 95_000).run().released(), [30_000]);
}

#[test]
fn a_deadline_that_has_passed_does_not() {
    // Azure starts a reboot by asking the guest to shut down. Either news may come first.
    for (seen, signal) in [(0, 500), (500, 0)] {
        let case = needing(0).ack_after(12_000).shutdown(signal, 90_000);
        let run = case.imds(seen, [started("Reboot")]).run();
        assert_eq!(run.released(), [12_000]);
    }
}

#[test]
fn a_finished_drain_lets_a_shutdown_through_at_once() {
    let case = needing(1000).imds(0, [event("Reboot", 900_000)]);
    assert_eq!(case.shutdown(5000, 95_000).run().released(), [5000]);
}

#[test]
fn a_shutdown_with_a_lead_is_held_and_an_ignored_one_is_not() {
    let released = |policy| {
        let config = format!("events: {{shutdown: {policy}}}");
        let case = Case::new(&config, [pod("a", 0, 30, 1000)]);
        case.shutdown(0, 90_000).run().released()
    };
    assert_eq!(released("{lead: 30s}"), [61_000]);
    assert_eq!(released("{action: ignore}"), [0]);
}

#[test]
fn hearing_of_a_shutdown_again_extends_nothing() {
    let case = needing(0).ack_after(NEVER).shutdown(0, 32_000);
    let run = case.shutdown(29_000, 61_000).run();
    assert_eq!((run.released(), run.finished().0), (vec![30_000], 30_000));
}

#[test]
fn a_cancelled_shutdown_on_the_node_does_not_cut_the_next_one_short() {
    let case = needing(0).ack_after(NEVER).shutdown(0, 32_000);
    let case = case.at(20_000, Cue::Restart(3000)).no_shutdown(20_000);
    assert_eq!(case.shutdown(21_000, 53_000).run().released(), [51_000]);
}

#[test]
fn a_task_of_a_cancelled_drain_does_not_end_the_next_ones() {
    let config = "phases: [{name: p, time: 1s, commands: [{run: [flush]}]}]";
    let case = Case::new(config, []).with(|case| case.task_time = 5000);
    let case = case.shutdown(0, 32_000).no_shutdown(1000);
    assert_eq!(case.shutdown(2000, 34_000).run().released(), [7000]);
}
