//! Which events start a drain, which deadline counts, and what is approved.

use std::time::Duration;

use lastcall_core::action::{Action, Observation};
use lastcall_core::agent::Input;
use lastcall_core::protocol::{AckResult, Outcome, Reason};
use lastcall_core::warning::{Response, Timing, Warning, WarningChange, Warnings};

use crate::case::{Case, Cue, HIGH, NEVER, clock, event, pod, started};

pub const CHOSEN_FREEZE: &str =
    "events: {freeze: {action: drain, selector: {matchLabels: {touchy: 'yes'}}}}";

fn one_pod(config: &str) -> Case {
    Case::new(config, [pod("a", 0, 3600, 1000)])
}

/// A reply that was written at `written`, by Azure's clock.
fn dated(written: u64, event: Warning) -> Input {
    Input::Warnings(Warnings {
        scope: "",
        list: vec![event],
        incomplete: false,
        server_time: Some(clock(written / 1000 * 1000).wall),
    })
}

#[test]
fn unknown_types_and_statuses_are_told_once_and_hide_no_other_event() {
    let advisory = Warning {
        timing: Timing::Unknown,
        ..event("Preempt", 9000)
    };
    let odd = [event("Defragment", 9000), advisory];
    let all = odd.iter().cloned().chain([event("Terminate", 62_000)]);
    let case = one_pod("").imds(0, odd.clone()).imds(1000, odd.clone());
    let run = case.imds(2000, all).run();
    let unknown = |a: &Action| {
        matches!(
            a,
            Action::Emit(Observation::Warning(WarningChange::Seen {
                response: Response::NotUnderstood,
                ..
            }))
        )
    };
    assert_eq!(run.times(unknown), [0, 0]);
    assert_eq!(run.asked("a"), Some((2000, 58)));
}

#[test]
fn a_freeze_that_stays_for_200_polls_is_told_once_per_change() {
    let case = (0..200).fold(one_pod(""), |case, poll| match poll {
        ..150 => case.imds(poll * 1000, [event("Freeze", 150_000)]),
        _ => case.imds(poll * 1000, [started("Freeze")]),
    });
    let run = case.run();
    let told = run.times(|action| matches!(action, Action::Emit(Observation::Warning(_))));
    assert_eq!((told, run.asked("a")), (vec![0, 150_000], None));
}

#[test]
fn a_drain_starts_its_lead_before_the_deadline() {
    let run = one_pod("").imds(0, [event("Reboot", 960_000)]).run();
    assert_eq!(run.asked("a"), Some((60_000, 898)));
    assert_eq!(run.written[0].0, 60_000);
}

#[test]
fn a_freeze_is_drained_only_by_choice_and_if_it_is_long_enough() {
    let start = |config, seconds| {
        let mut freeze = event("Freeze", 60_000);
        freeze.outage = Some(Duration::from_secs(seconds));
        one_pod(config).imds(0, [freeze]).run().starts(["a"])[0]
    };
    let chosen = "events: {freeze: {action: drain, minDuration: 10s}}";
    let starts = [start("", 30), start(chosen, 9), start(chosen, 10)];
    assert_eq!(starts, [NEVER, NEVER, 0]);
}

#[test]
fn the_deadline_is_measured_against_the_date_header() {
    // The VM's clock is an hour slow. The end of `Date`'s second is the safe reading.
    let reply = dated(3_600_000, event("Preempt", 3_632_000));
    assert_eq!(one_pod("").input(0, reply).run().asked("a"), Some((0, 29)));
}

#[test]
fn a_slow_first_reply_does_not_eat_the_margin() {
    let preempt = || event("Preempt", 32_000);
    let case = one_pod("")
        .ack_after(NEVER)
        .input(2900, dated(0, preempt()));
    let run = case.input(3000, dated(3000, preempt())).run();
    assert_eq!(run.finished().0, 30_000);
}

#[test]
fn an_incomplete_reply_does_not_cancel_a_drain() {
    let partial = Warnings {
        incomplete: true,
        ..Warnings::default()
    };
    let case = one_pod("").preempt(32_000);
    let run = case
        .input(500, Input::Warnings(partial))
        .imds(9000, [])
        .run();
    assert_eq!(run.finished(), (1000, Outcome::Clean));
    assert_eq!(run.restored(), [9000]);
}

#[test]
fn a_started_reboot_that_a_fresh_boot_finds_has_already_happened() {
    let fresh = one_pod("").at(0, Cue::Reboot);
    let found = fresh.clone().imds(0, [started("Reboot")]).run();
    assert_eq!((found.asked("a"), found.drains()), (None, 0));
    let later = fresh.imds(0, []).imds(1000, [started("Reboot")]).run();
    assert_eq!(later.asked("a"), Some((1000, 5)));
}

#[test]
fn a_tighter_notice_replans_what_is_unsent_and_keeps_the_id() {
    let pods = [pod("a", 0, 600, NEVER), pod("b", HIGH, 600, 0)];
    let terminate = event("Terminate", 302_000);
    let case = Case::new("", pods).imds(0, [terminate.clone()]);
    let run = case.imds(10_000, [terminate, event("Preempt", 42_000)]);
    let run = run.run();
    assert_eq!(run.asked("b"), Some((20_000, 20)));
    assert_eq!(run.drains(), 1);
    assert!(run.notices().any(|n| n.reason == Reason::SpotEviction));
}

#[test]
fn a_wider_notice_goes_through_the_phases_again() {
    let touchy = pod("t", HIGH, 30, 0).label("touchy");
    let pods = [touchy, pod("a", 0, 30, 1000), pod("b", HIGH, 30, 0)];
    let freeze = event("Freeze", 200_000);
    let case = Case::new(CHOSEN_FREEZE, pods).imds(0, [freeze.clone()]);
    let run = case.imds(9000, [freeze, event("Preempt", 41_000)]).run();
    assert_eq!(run.starts(["t", "a", "b"]), [0, 9000, 10_000]);
}

#[test]
fn a_cancelled_notice_stops_no_more_pods_under_a_narrower_one() {
    let pods = [pod("a", 0, 30, 5000), pod("b", HIGH, 30, 0)];
    let freeze = event("Freeze", 200_000);
    let both = [freeze.clone(), event("Terminate", 300_000)];
    let case = Case::new(CHOSEN_FREEZE, pods).imds(0, both);
    assert_eq!(
        case.imds(1000, [freeze]).run().starts(["a", "b"]),
        [0, NEVER]
    );
}

#[test]
fn only_a_clean_acked_drain_of_this_vm_alone_is_approved() {
    let terminate = || event("Terminate", 300_000);
    let approved = |case: Case, event| case.imds(0, [event]).run().approved();
    assert_eq!(approved(one_pod("").ack_after(4000), terminate()), [4000]);
    let by_user = Warning {
        by_user: true,
        ..event("Reboot", 900_000)
    };
    assert_eq!(approved(one_pod(""), by_user), [1000]);
    for (case, event) in [
        (one_pod(""), event("Reboot", 900_000)),
        (
            one_pod(""),
            Warning {
                can_approve: false,
                ..terminate()
            },
        ),
        (one_pod("").ack_after(NEVER), terminate()),
        (
            one_pod("").with(|c| c.ack.1 = AckResult::Failed),
            terminate(),
        ),
        (Case::new("", [pod("a", 0, 5, NEVER)]), terminate()),
    ] {
        assert_eq!(approved(case, event), [0; 0]);
    }
}

#[test]
fn a_wider_notice_is_not_approved_while_the_pods_cannot_be_read() {
    let freeze = event("Freeze", 200_000);
    let case = Case::new(CHOSEN_FREEZE, []).imds(0, [freeze.clone()]);
    let case = case.input(5000, Input::PodsUnknown("403".into()));
    let run = case.with(|case| case.latency = 700);
    let run = run.imds(9000, [freeze, event("Terminate", 300_000)]).run();
    assert_eq!(run.approved(), [9700], "only after a new list");
}

#[test]
fn a_preemption_powers_off_even_if_the_node_was_already_drained() {
    let reboot = event("Reboot", 900_000);
    let case = one_pod("powerOff: true").imds(0, [reboot.clone()]);
    let run = case.imds(9000, [reboot, event("Preempt", 41_000)]).run();
    assert_eq!(run.times(|action| *action == Action::PowerOff), [9000]);
}
