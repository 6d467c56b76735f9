//! Pods that wait for a replacement, and pods that speak for themselves. A 32 s notice ends at 30 s.

use lastcall_core::action::{Action, Observation};
use lastcall_core::config::PodAnnotation;
use lastcall_core::pod::{PreStop, Role};
use lastcall_core::protocol::{HoldReason, Holds, Node, Offer, Outcome, PodAdvice, Stored};

use crate::bench::Bench;
use crate::case::{Case, Cue, HIGH, NEVER, Workload, event, pod};

fn web(name: &str, priority: i32, grace: u64) -> Workload {
    pod(name, priority, grace, 1000).with(|w| {
        w.pod.owner = Some(name.into());
        w.pod.of_deployment = true;
        w.pod.ready = true;
    })
}

fn annotated(workload: Workload, annotation: PodAnnotation, text: &str) -> Workload {
    workload.with(|w| w.pod.annotations.own.push((annotation, text.into())))
}

/// Writes the controller's answer, with this advice about the pod `a`.
fn answer(node: &mut Node, advice: PodAdvice) {
    let id = node.notice.get().unwrap().id.clone();
    let pods = [("a".into(), advice)].into();
    node.holds = Some(Holds { id, pods }).into();
}

fn hold(node: &mut Node) {
    let hold = Some(HoldReason::LastReady);
    answer(
        node,
        PodAdvice {
            hold,
            ..PodAdvice::default()
        },
    );
}

fn starting(node: &mut Node) {
    answer(
        node,
        PodAdvice {
            starting: true,
            ..PodAdvice::default()
        },
    );
}

fn lift(node: &mut Node) {
    answer(node, PodAdvice::default());
}

fn held(config: &str, a: Workload) -> Case {
    Case::new(config, [a]).at(200, Cue::Edit(hold))
}

fn first_offer(run: &Bench) -> Offer {
    run.notices().next().unwrap().pods.clone().unwrap()
}

#[test]
fn only_a_ready_pod_of_a_deployment_waits_for_the_first_answer() {
    let starts = |config, deadline| {
        let unready = web("b", 0, 30).with(|w| w.pod.ready = false);
        let pods = [web("a", 0, 30), unready, pod("c", 0, 30, 0)];
        Case::new(config, pods)
            .preempt(deadline)
            .run()
            .starts(["a", "b", "c"])
    };
    assert_eq!(starts("", 32_000), [1200, 0, 0]);
    assert_eq!(starts("replace: never", 32_000), [0; 3]);
    assert_eq!(starts("ack: {required: false}", 32_000), [0; 3]);
    assert_eq!(starts("ack: {required: false}", 302_000), [1200, 0, 0]);
    let answered = Case::new("", [web("a", 0, 30)]).at(200, Cue::Edit(lift));
    assert_eq!(answered.preempt(32_000).run().starts(["a"]), [200]);
}

#[test]
fn on_a_long_notice_the_wait_for_the_first_answer_starts_with_the_mark() {
    let start = |change: fn(&mut Case)| {
        let case = Case::new("", [web("a", 0, 30)]).with(change);
        let sent = case.imds(0, [event("Reboot", 902_000)]).run().evictions();
        sent[0]
    };
    let prompt = start(|_| {});
    assert!((6000..25_000).contains(&(start(|case| case.latency = 6000) - prompt)));
    assert_eq!(start(|case| case.read_only_node = true) - prompt, 25_000);
}

#[test]
fn a_hold_lasts_until_it_is_lifted_or_its_time_comes() {
    let case = held("", web("a", 0, 30)).preempt(32_000);
    assert_eq!(
        case.clone().at(8000, Cue::Edit(lift)).run().asked("a"),
        Some((8000, 22))
    );
    assert_eq!(case.clone().run().asked("a"), Some((14_800, 15)));
    let garbled = Cue::Edit(|node| node.holds = Stored::Unreadable("garbled".into()));
    assert_eq!(case.clone().at(3000, garbled).run().starts(["a"]), [14_800]);
    assert_eq!(case.at(3000, Cue::Restart(0)).run().starts(["a"]), [14_800]);
}

#[test]
fn a_hold_leaves_a_pod_what_it_needs() {
    let asked = |a| held("", a).preempt(32_000).run().asked("a").unwrap();
    assert_eq!(asked(web("a", 0, 10)), (19_800, 10));
    assert_eq!(asked(web("a", 0, 60)), (0, 30));
    assert_eq!(
        asked(web("a", 0, 30).with(|w| w.pod.pre_stop = PreStop::Unknown)),
        (0, 30)
    );
    assert_eq!(
        asked(annotated(web("a", 0, 60), PodAnnotation::StopTime, "6s")),
        (23_800, 6)
    );
}

#[test]
fn a_held_pod_delays_no_other_of_its_phase_and_the_next_phase_for_one_share() {
    let pods = [web("a", 0, 10), web("b", 0, 30), pod("c", HIGH, 30, 0)];
    let run = Case::new("", pods)
        .at(200, Cue::Edit(hold))
        .preempt(32_000)
        .run();
    assert_eq!(run.starts(["a", "b", "c"]), [19_800, 200, 15_000]);
}

#[test]
fn someone_who_waits_for_the_event_waits_no_longer_than_max_hold() {
    let start = |config, kind| {
        let case = held(config, web("a", 0, 30)).imds(0, [event(kind, 602_000)]);
        case.run().starts(["a"])[0]
    };
    assert_eq!(start("", "Terminate"), 120_000);
    assert_eq!(
        start("", "Redeploy"),
        569_800,
        "nobody waits for the platform's event"
    );
    assert_eq!(
        start("events: {redeploy: {maxHold: 1m}}", "Redeploy"),
        60_000
    );
    assert_eq!(start("events: {terminate: {maxHold: 0s}}", "Terminate"), 0);
}

#[test]
fn a_budget_holds_while_a_replacement_is_starting() {
    let refused = |until| Case::new("", [pod("a", 0, 30, 1000).refused_until(until)]);
    let run = |case: Case| case.at(200, Cue::Edit(starting)).preempt(32_000).run();
    // The budget's status lags a second behind the replacement, which is Ready at 9 s.
    let relents = run(refused(10_000).at(9000, Cue::Edit(lift)));
    assert_eq!(
        (relents.deleted("a"), relents.finished().1),
        (None, Outcome::Clean)
    );
    assert_eq!(run(refused(NEVER)).deleted("a"), Some((14_800, 15)));
    let given_up = run(refused(NEVER).at(1000, Cue::Edit(lift)));
    assert_eq!(given_up.deleted("a"), Some((7500, 22)));
}

#[test]
fn the_offer_says_what_may_be_done_with_each_pod() {
    let daemon = pod("daemon", 0, 30, 0).with(|w| w.pod.role = Role::DaemonSet);
    let pods = [
        web("now", 0, 30),
        web("later", HIGH, 30),
        annotated(web("opted-out", HIGH, 30), PodAnnotation::Replace, "false"),
        annotated(daemon, PodAnnotation::Notify, "true"),
        pod("bare", HIGH, 30, 0),
    ];
    let run = Case::new("", pods).preempt(32_000).run();
    let expected = serde_json::json!({
        "now": {"replace": true},
        "later": {"replace": true, "waits": true},
        "opted-out": {"waits": true},
        "daemon": {"notify": true, "stays": true},
    });
    assert_eq!(serde_json::json!(first_offer(&run)), expected);
}

#[test]
fn a_cancelled_drain_takes_its_offer_back() {
    let run = held("", web("a", 0, 30))
        .preempt(32_000)
        .imds(5000, [])
        .run();
    assert_eq!(run.notices().last().unwrap().pods, Some(Offer::new()));
    assert_eq!((run.asked("a"), run.restored()), (None, vec![5000]));
}

#[test]
fn a_pod_chooses_its_phase_and_gets_its_stop_time_whatever_its_phase() {
    let pods = [
        pod("slow", 0, 60, NEVER),
        annotated(pod("last", 0, 30, 0), PodAnnotation::Phase, "high"),
        annotated(pod("needy", HIGH, 30, 0), PodAnnotation::StopTime, "25s"),
    ];
    let run = Case::new("", pods).preempt(32_000).run();
    assert_eq!(
        (run.starts(["last"]), run.asked("needy")),
        ([15_000], Some((4800, 25)))
    );
}

#[test]
fn a_bad_annotation_is_reported_once_and_ignored() {
    let a = annotated(pod("a", 0, 30, 5000), PodAnnotation::Phase, "lats");
    let run = Case::new("", [a]).preempt(32_000).run();
    let reports = run.times(|a| matches!(a, Action::Emit(Observation::BadAnnotation { .. })));
    assert_eq!((reports, run.starts(["a"])), (vec![0], [0]));
}

#[test]
fn other_tools_conventions_delay_a_pod_but_never_a_terminate() {
    let labelled = |name, value: &str| {
        let label = ("cluster.x-k8s.io/drain".into(), value.into());
        pod(name, 0, 10, 0).with(|w| w.pod.labels.extend([label]))
    };
    let starts = |kind| {
        let precious = pod("a", 0, 10, 0).with(|w| w.pod.annotations.do_not_disrupt = true);
        let pods = [
            precious,
            labelled("b", "wait-completed"),
            labelled("c", "skip"),
        ];
        Case::new("", pods)
            .imds(0, [event(kind, 302_000)])
            .run()
            .starts(["a", "b", "c"])
    };
    assert_eq!(starts("Redeploy"), [287_000, 287_000, NEVER]);
    assert_eq!(starts("Terminate"), [0, 120_000, NEVER]);
}

#[test]
fn a_pod_that_stops_late_is_offered_for_replacement_only_near_its_last_moment() {
    let offers = |notice_ms| {
        let precious = web("a", 0, 10).with(|w| w.pod.annotations.do_not_disrupt = true);
        let case = Case::new("", [precious]).imds(0, [event("Reboot", notice_ms)]);
        let run = case.run();
        let pods = run.notices().filter_map(|notice| notice.pods.clone());
        let mut offers =
            Vec::from_iter(pods.flat_map(|pods| pods.into_values().map(|it| it.replace)));
        offers.dedup();
        offers
    };
    assert_eq!(offers(302_000), [false, true]);
    assert_eq!(offers(32_000), [true]);
}
