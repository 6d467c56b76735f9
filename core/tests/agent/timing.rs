//! When each pod is asked, and with what grace. A 32 s notice ends at 30 s, after the margin.

use std::time::Duration;

use lastcall_core::action::Action;
use lastcall_core::agent::Input;
use lastcall_core::pod::{Answer, PodState, Role, Verb};
use lastcall_core::protocol::{Outcome, StoppedBy};

use crate::case::{CRITICAL, Case, Cue, HIGH, NEVER, Workload, event, pod, started};

const ABC: [&str; 3] = ["a", "b", "c"];

fn web(name: &str, grace: u64) -> Workload {
    pod(name, 0, grace, 0).with(|w| w.pod.workload = "web".into())
}

fn three(grace: u64, needs: u64) -> [Workload; 3] {
    [("a", 0), ("b", HIGH), ("c", CRITICAL)].map(|(name, rank)| pod(name, rank, grace, needs))
}

#[test]
fn pods_join_the_highest_phase_that_is_not_above_them() {
    let pods = [
        ("a", -5),
        ("b", 0),
        ("c", 1),
        ("d", CRITICAL - 1),
        ("e", CRITICAL),
    ];
    let pods = pods.map(|(name, priority)| pod(name, priority, 30, 1000));
    let run = Case::new("", pods).preempt(32_000).run();
    let starts = run.starts(["a", "b", "c", "d", "e"]);
    assert_eq!(starts, [0, 0, 1000, 1000, 2000]);
    assert_eq!(run.finished(), (3000, Outcome::Clean));
}

#[test]
fn each_pod_that_is_left_alone_has_a_reason() {
    let role = |name, role| pod(name, 0, 30, 0).with(|w| w.pod.role = role);
    let pods = [
        role("agent", Role::Agent),
        role("mirror", Role::Mirror),
        role("daemon", Role::DaemonSet),
        pod("skipped", 0, 30, 0).label("keep"),
    ];
    let run = Case::new("skip: {matchLabels: {keep: 'yes'}}", pods);
    let run = run.preempt(32_000).run();
    assert_eq!(run.times(|a| matches!(a, Action::Evict(_))), [0; 0]);
    let left_alone = run.report().1.left_alone.iter();
    let reasons: Vec<_> = left_alone
        .map(|pod| format!("{}: {}", pod.name, pod.reason))
        .collect();
    let expected = [
        "shop/agent: lastcall's own agent",
        "shop/daemon: a DaemonSet pod, and `daemonSets` is `keep`",
        "shop/mirror: a mirror pod, which only the kubelet can stop",
        "shop/skipped: matches `skip`",
    ];
    assert_eq!(reasons, expected);
}

#[test]
fn a_daemon_set_is_stopped_once_unless_it_is_node_critical() {
    let daemon = |name, priority, owner: &str| {
        pod(name, priority, 30, 1000).with(|Workload { pod, .. }| {
            (pod.role, pod.owner, pod.ignores_cordon) = (Role::DaemonSet, Some(owner.into()), true);
        })
    };
    let pods = [daemon("a", 0, "logs"), daemon("c", CRITICAL + 1000, "cni")];
    let case = Case::new("daemonSets: stop", pods).preempt(32_000);
    let run = case.at(1500, Cue::Schedule(daemon("b", 0, "logs"))).run();
    assert_eq!(run.starts(ABC), [0, NEVER, NEVER]);
}

#[test]
fn a_pod_that_another_is_stopping_is_waited_for_and_sent_nothing() {
    let stopping = PodState::Stopping(Duration::from_secs(30));
    let a = pod("a", 0, 30, 4000).with(|w| w.pod.state = stopping);
    let run = Case::new("", [a, pod("b", HIGH, 30, 0)]);
    assert_eq!(run.preempt(32_000).run().starts(["a", "b"]), [NEVER, 4000]);
}

#[test]
fn slow_phases_split_the_time_and_keep_running() {
    let run = Case::new("", three(60, NEVER)).preempt(32_000).run();
    let asked = ABC.map(|name| run.asked(name).unwrap());
    assert_eq!(asked, [(0, 30), (10_000, 20), (20_000, 10)]);
    let long = Case::new("", three(3600, NEVER)).preempt(902_000).run();
    assert_eq!(long.starts(ABC), [0, 300_000, 600_000]);
}

#[test]
fn an_empty_phase_costs_nothing_and_an_early_finish_lengthens_the_rest() {
    let [a, b, c] = three(60, NEVER);
    let run = Case::new("", [a, c.clone()]).preempt(32_000).run();
    assert_eq!(run.starts(["a", "c"]), [0, 15_000]);
    let run = Case::new("", [pod("a", 0, 60, 2000), b, c]);
    assert_eq!(run.preempt(32_000).run().starts(ABC), [0, 2000, 16_000]);
}

#[test]
fn a_phase_runs_over_while_its_pods_are_in_grace_and_the_rest_still_fits() {
    let next = |grace_a, grace_b| {
        let pods = [pod("a", 0, grace_a, NEVER), pod("b", HIGH, grace_b, 0)];
        let case = Case::new("", pods).with(|case| case.immortal = true);
        case.preempt(32_000).run().starts(["b"])[0]
    };
    assert_eq!(next(18, 10), 18_000);
    assert_eq!(next(25, 10), 20_000);
    assert_eq!(next(25, 20), 15_000);
    assert_eq!(next(25, 1), 22_000, "every phase starts 8 s before the end");
}

#[test]
fn a_phase_waits_for_its_after_but_not_past_the_last_call() {
    let start = |after| {
        let config = format!("phases: [{{name: p, minPriority: 0, time: 1s, after: {after}}}]");
        let case = Case::new(&config, [pod("a", 0, 5, 0)]);
        case.preempt(32_000).run().starts(["a"])[0]
    };
    assert_eq!([start("4s"), start("60s")], [4000, 22_000]);
}

#[test]
fn a_short_notice_keeps_the_order_and_splits_the_time_evenly() {
    let quick = Case::new("", three(30, 1000)).preempt(10_000).run();
    assert_eq!(quick.starts(ABC), [0, 1000, 2000]);
    let slow = Case::new("", three(30, NEVER)).preempt(9000).run();
    let asked = ABC.map(|name| slow.asked(name).unwrap());
    assert_eq!(asked, [(0, 7), (3000, 5), (6000, 5)]);
}

#[test]
fn under_six_seconds_everything_stops_together_with_five_seconds() {
    for notice in [event("Preempt", 5900), started("Preempt")] {
        let case = Case::new("", three(60, NEVER).map(Workload::serving));
        let run = case.ack_after(NEVER).imds(0, [notice]).run();
        assert_eq!(ABC.map(|name| run.asked(name)), [Some((0, 5)); 3]);
    }
}

#[test]
fn grace_is_the_pods_own_cut_to_the_time_left() {
    let grace = |workload, deadline| {
        let run = Case::new("", [workload]).preempt(deadline).run();
        run.asked("a").unwrap().1
    };
    assert_eq!(grace(pod("a", 0, 0, 0), 32_000), 1);
    assert_eq!(grace(pod("a", 0, 3, 0), 1000), 3);
    assert_eq!(grace(pod("a", 0, 60, 0), 31_999), 29);
    assert_eq!(grace(pod("a", 0, 60, 0).with_volume(), 17_000), 10);
    assert_eq!(grace(pod("a", 0, 60, 0).with_volume(), 16_000), 14);
}

#[test]
fn only_one_workloads_evictions_are_paced() {
    let starts = |latency| {
        let case = Case::new(
            "",
            [web("a", 30), web("b", 30), web("c", 30), pod("d", 0, 30, 0)],
        );
        let run = case.with(|c| c.latency = latency).preempt(32_000).run();
        run.starts(["a", "b", "c", "d"])
    };
    // Each of `web` waits for the last one's answer, or 20 ms. The other workload waits for nothing.
    assert_eq!([starts(100), starts(5)], [[0, 20, 40, 0], [0, 5, 10, 0]]);
}

#[test]
fn a_collided_eviction_is_waited_for_as_long_as_a_good_one_took() {
    let gap = |latency| {
        let case = Case::new(
            "",
            [
                web("a", 30),
                web("b", 30).with(|w| w.hangs = true),
                web("c", 30),
            ],
        );
        let run = case.with(|c| c.latency = latency).preempt(32_000).run();
        let [b, c] = run.starts(["b", "c"]);
        c - b
    };
    assert_eq!([5, 15, 30].map(gap), [10, 15, 20]);
}

#[test]
fn a_full_node_is_evicted_as_fast_as_the_request_limit_allows() {
    let pod =
        |n: u32| pod(&format!("p{n}"), 0, 30, 1000).with(|w| w.pod.workload = (n % 50).to_string());
    let case = Case::new("", (0..250).map(pod)).with(|case| case.latency = 100);
    let sent = case.preempt(32_000).run().evictions();
    // 88 go in each round trip, so the third has the last.
    assert_eq!((sent.len(), sent.last().map(|ms| ms / 100)), (250, Some(2)));
}

#[test]
fn an_eviction_is_not_repeated_while_others_of_its_workload_get_through() {
    let pods = [web("a", 30).with(|w| w.hangs = true), web("b", 30)];
    let case = Case::new("", pods).with(|case| case.latency = 2500);
    let run = case.preempt(32_000).run();
    let sent = run.times(|action| matches!(action, Action::Evict(stop) if stop.name == "a"));
    assert_eq!(sent[..2], [0, 20 + 2500 + 3000]);
}

#[test]
fn a_pod_in_a_queue_that_moves_is_not_deleted_before_half_time() {
    let deleted = |others: u64| {
        let case = Case::new("", [web("a", 60).with(|w| w.hangs = true)]).preempt(32_000);
        let join = |case: Case, n| case.at(n * 1000, Cue::Schedule(web(&format!("b{n}"), 60)));
        (1..=others).fold(case, join).run().deleted("a").unwrap().0
    };
    assert_eq!([0, 8, 16].map(deleted), [7500, 10_000, 15_000]);
}

#[test]
fn a_late_refusal_is_not_blamed_for_the_delete_that_overtook_it() {
    let case = Case::new("", [pod("a", 0, 60, 1000).with(|w| w.hangs = true)]);
    let late = Input::Answered {
        uid: "a".into(),
        verb: Verb::Evict,
        answer: Answer::Refused("a budget".into()),
    };
    let run = case.preempt(32_000).input(7600, late).run();
    let record = &run.report().1.rows[0].record;
    assert_eq!(record.by, Some(StoppedBy::Fallback));
    assert_eq!(record.note.as_deref(), Some("its eviction got no answer"));
}

#[test]
fn a_refused_pod_is_deleted_at_the_last_moment_but_not_in_the_first_quarter() {
    let deleted = |workload: Workload| {
        let case = Case::new("", [workload.refused_until(NEVER)]);
        case.preempt(32_000).run().deleted("a")
    };
    assert_eq!(deleted(pod("a", 0, 10, 0)), Some((17_000, 10)));
    assert_eq!(deleted(pod("a", 0, 60, 0)), Some((7500, 22)));
    assert_eq!(
        deleted(pod("a", 0, 12, 0).with_volume()),
        Some((10_000, 12))
    );
}

#[test]
fn a_refused_pod_is_asked_again_and_holds_up_the_next_phase_for_one_share() {
    let run = |config, until| {
        let a = pod("a", 0, 20, 0).refused_until(until);
        let case = Case::new(config, [a, pod("b", HIGH, 5, 0)]);
        case.preempt(32_000).run()
    };
    let relents = run("", 1200);
    assert_eq!((relents.ended["a"], relents.deleted("a")), (1500, None));
    let respected = run("events: {preempt: {disruptionBudgets: respect}}", NEVER);
    assert_eq!(respected.starts(["b"]), [15_000]);
    assert_eq!(respected.deleted("a"), None);
    assert_eq!(respected.finished(), (30_000, Outcome::Unclean));
}

#[test]
fn a_pod_whose_eviction_gets_no_answer_is_deleted_at_its_last_moment() {
    let pods = [pod("a", 0, 10, 0).with(|w| w.hangs = true)];
    let run = Case::new("", pods.clone()).preempt(32_000).run();
    assert_eq!(run.deleted("a"), Some((17_000, 10)));
    let run = Case::new("", pods).preempt(7000).run();
    assert_eq!(run.deleted("a"), Some((2000, 5)));
}

#[test]
fn an_unanswered_eviction_is_sent_again_less_and_less_often() {
    let pods = [pod("a", 0, 600, 0).with(|w| w.hangs = true)];
    let case = Case::new("events: {preempt: {disruptionBudgets: respect}}", pods);
    // The first resend is 3 s before the end of the first quarter, and the waits then double.
    let sent = case.preempt(62_000).run().evictions();
    assert_eq!(sent[..4], [0, 12_000, 18_000, 30_000]);
}

#[test]
fn a_refusal_is_not_blamed_once_the_eviction_is_accepted() {
    let case = Case::new("", [pod("a", 0, 5, 0).refused_until(1000)]);
    let run = case.with(|c| c.immortal = true).preempt(32_000).run();
    let progress = run.report().1.notice.progress.clone().unwrap();
    assert_eq!(progress.problems, ["killed: shop/a"]);
}

#[test]
fn serving_pods_wait_for_the_ack_within_two_bounds() {
    let starts = |config, ack, deadline| {
        let controller = pod("b", 0, 5, 0).with(|w| w.pod.role = Role::Controller);
        let pods = [pod("a", 0, 5, 0).serving(), controller, pod("c", 0, 5, 0)];
        let case = Case::new(config, pods).ack_after(ack);
        case.preempt(deadline).run().starts(ABC)
    };
    assert_eq!(starts("", 4000, 32_000), [4000, 4000, 0]);
    assert_eq!(starts("", NEVER, 302_000), [10_000, 10_000, 0]);
    assert_eq!(starts("", NEVER, 20_000), [6000, 6000, 0]);
    assert_eq!(starts("ack: {holdPods: all}", 4000, 32_000), [4000; 3]);
    assert_eq!(starts("ack: {holdPods: none}", 4000, 32_000), [0; 3]);
    assert_eq!(starts("ack: {required: false}", NEVER, 32_000), [0; 3]);
}

#[test]
fn the_time_of_the_ack_does_not_move_a_slow_phases_handover() {
    for ack in [0, 9000, NEVER] {
        let pods = [pod("a", 0, 16, NEVER).serving(), pod("b", HIGH, 5, 0)];
        let run = Case::new("", pods).ack_after(ack).preempt(32_000).run();
        assert_eq!(run.starts(["b"]), [16_000], "ack at {ack}");
    }
}

#[test]
fn the_drain_waits_for_the_stopped_pods_volumes_alone() {
    let daemon = pod("d", 0, 5, 0).with(|w| w.pod.role = Role::DaemonSet);
    let pods = [pod("a", 0, 5, 1000).with_volume(), daemon.with_volume()];
    let case = Case::new("", pods).with(|case| case.unmount = 5000);
    let run = case.preempt(32_000).run();
    assert_eq!(run.finished(), (6000, Outcome::Clean));
}
