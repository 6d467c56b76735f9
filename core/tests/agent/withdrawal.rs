//! Pods that leave their endpoints before SIGTERM. A 32 s notice ends at 30 s.

use lastcall_core::action::{Action, Observation};
use lastcall_core::agent::Mode;
use lastcall_core::pod::Role;
use lastcall_core::protocol::{HoldReason, Holds, Node, PodAdvice};
use lastcall_core::readiness::Change::{self, CloseGate, MakeReady, MakeUnready, OpenGate};
use lastcall_core::readiness::Gate;

use crate::bench::Bench;
use crate::case::{Case, Cue, HIGH, NEVER, Workload, event, pod};

const CONFIG: &str = "withdraw: 3s";

fn server(name: &str, priority: i32, grace: u64) -> Workload {
    pod(name, priority, grace, 1000).with(|w| w.pod.ready = true)
}

fn advise(node: &mut Node, withdraw: bool, hold: Option<HoldReason>) {
    let id = node.notice.get().unwrap().id.clone();
    let advice = PodAdvice {
        withdraw,
        hold,
        ..PodAdvice::default()
    };
    let pods = [("a".into(), advice), ("b".into(), advice)].into();
    node.holds = Some(Holds { id, pods }).into();
}

const GRANT: Cue = Cue::Edit(|node| advise(node, true, None));
const DENY: Cue = Cue::Edit(|node| advise(node, false, None));
const HOLD: Cue = Cue::Edit(|node| advise(node, false, Some(HoldReason::LastReady)));

fn granted(config: &str, pods: impl IntoIterator<Item = Workload>) -> Case {
    Case::new(config, pods).preempt(32_000).at(200, GRANT)
}

fn changes(run: &Bench) -> Vec<(u64, Change)> {
    let change = |(at, action): &(u64, Action)| match action {
        Action::SetReadiness(write) => Some((*at, write.change)),
        _ => None,
    };
    run.actions.iter().filter_map(change).collect()
}

#[track_caller]
fn expect(case: Case, expected: &[(u64, Change)], evicted: u64) {
    let run = case.run();
    assert_eq!((&*changes(&run), run.starts(["a"])), (expected, [evicted]));
}

#[test]
fn a_pod_is_withdrawn_only_if_it_asks_and_the_controller_grants_it() {
    let a = || [server("a", 0, 30)];
    expect(granted(CONFIG, a()), &[(200, MakeUnready)], 3200);
    expect(granted("", a()), &[], 0);
    let unanswered = Case::new(CONFIG, a()).preempt(32_000);
    expect(unanswered.clone().at(200, DENY), &[], 200);
    expect(unanswered, &[], 1200);
    expect(granted(CONFIG, [pod("a", 0, 30, 0)]), &[], 0);
}

#[test]
fn it_leaves_the_pod_its_stop_time() {
    let long = granted("withdraw: 1m", [server("a", 0, 30)]);
    expect(long, &[(200, MakeUnready)], 14_800);
    expect(granted(CONFIG, [server("a", 0, 60)]), &[], 0);
}

#[test]
fn a_pod_whose_phase_starts_late_is_withdrawn_ahead_of_it() {
    let pods = [server("a", HIGH, 30), pod("slow", 0, 30, NEVER)];
    expect(granted(CONFIG, pods), &[(11_800, MakeUnready)], 15_000);
}

#[test]
fn a_serving_pod_is_not_withdrawn_before_the_ack() {
    let case = granted(CONFIG, [server("a", 0, 30).serving()]).ack_after(4000);
    expect(case.clone(), &[(4000, MakeUnready)], 7000);
    let denied = case.at(300, DENY);
    expect(denied.clone().at(4100, GRANT), &[(4100, MakeUnready)], 7100);
    expect(denied, &[], 4500);
}

#[test]
fn the_kubelets_write_is_overwritten_and_starts_the_time_over_once() {
    let case = granted(CONFIG, [server("a", 0, 30)]);
    let case = case.at(2000, Cue::KubeletSync).at(4000, Cue::KubeletSync);
    let thrice = [200, 2000, 4000].map(|at| (at, MakeUnready));
    expect(case, &thrice, 5000);
}

#[test]
fn a_gate_is_opened_at_the_start_and_holds_against_the_kubelet() {
    let gated = || [pod("a", 0, 30, 0).with(|w| w.pod.readiness.gate = Gate::Unset)];
    let case = Case::new(CONFIG, gated()).imds(1000, [event("Preempt", 33_000)]);
    let case = case.at(1200, GRANT).at(2000, Cue::KubeletSync);
    expect(case, &[(0, OpenGate), (1200, CloseGate)], 4200);
    let dry = Case::new(CONFIG, gated()).with(|case| case.mode = Mode::DryRun);
    expect(dry, &[], NEVER);
}

#[test]
fn a_cancelled_notice_gives_the_pod_back_even_across_a_restart() {
    let reboot = || [event("Reboot", 200_000)];
    let case = |gate| {
        let a = server("a", 0, 30).with(|w| w.pod.readiness.gate = gate);
        (Case::new("withdraw: 1m", [a]).imds(0, reboot())).at(200, GRANT)
    };
    let cancel = |case: Case| (5..20).fold(case, |case, s| case.imds(s * 1000, []));
    for (gate, expected) in [
        (Gate::Undeclared, [MakeUnready, MakeReady]),
        (Gate::Open, [CloseGate, OpenGate]),
    ] {
        let restarted = case(gate).at(2000, Cue::Restart(0));
        for case in [
            case(gate),
            restarted.clone(),
            restarted.imds(2500, reboot()),
        ] {
            let run = cancel(case).run();
            let (times, kinds): (Vec<_>, Vec<_>) = changes(&run).into_iter().unzip();
            assert_eq!((&*kinds, run.evictions()), (&expected[..], vec![]));
            assert!(times[1] >= 5000, "{times:?}");
        }
    }
}

#[test]
fn a_pod_serves_again_if_it_is_held_or_loses_its_grant_or_its_eviction_is_refused() {
    let held = granted(CONFIG, [server("a", 0, 30)]).at(1000, HOLD);
    expect(held, &[(200, MakeUnready), (1000, MakeReady)], 14_800);
    let refused = granted(CONFIG, [server("a", 0, 10).refused_until(NEVER)]);
    expect(refused, &[(200, MakeUnready), (3200, MakeReady)], 3200);
    let revoked = granted(CONFIG, [server("a", 0, 30)]).at(1000, DENY);
    expect(revoked.clone().at(1100, GRANT), &[(200, MakeUnready)], 3200);
    expect(revoked, &[(200, MakeUnready), (1500, MakeReady)], 1500);
}

#[test]
fn without_the_right_it_says_so_once_and_drains_as_before() {
    let pods = [server("a", 0, 30), server("b", 0, 30)];
    let case = granted(CONFIG, pods).with(|case| case.read_only_pods = true);
    let run = case.run();
    let said = run.times(|a| matches!(a, Action::Emit(Observation::ReadinessRefused(_))));
    assert_eq!((run.starts(["a", "b"]), said), ([200; 2], vec![200]));
}

#[test]
fn a_pod_that_stays_is_withdrawn_just_before_a_spot_deadline_and_no_other() {
    let daemon = || [server("a", 0, 30).with(|w| w.pod.role = Role::DaemonSet)];
    expect(granted(CONFIG, daemon()), &[(27_000, MakeUnready)], NEVER);
    let revoked = granted(CONFIG, daemon()).at(28_000, DENY);
    expect(
        revoked,
        &[(27_000, MakeUnready), (28_000, MakeReady)],
        NEVER,
    );
    let reboot = Case::new(CONFIG, daemon()).imds(0, [event("Reboot", 32_000)]);
    expect(reboot.at(200, GRANT), &[], NEVER);
}

#[test]
fn no_withdrawal_outlasts_a_hold_whatever_the_controller_and_the_kubelet_do() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let config = format!("withdraw: {}s", random.u64(1..20));
        let a = server("a", 0, random.u64(1..40));
        let plain = Case::new(&config, [a]).preempt(random.u64(5000..60_000));
        let mut case = plain.clone().with(|case| case.latency = random.u64(0..50));
        for _ in 0..8 {
            let cue = random.choice([GRANT, GRANT, DENY, HOLD, Cue::KubeletSync]);
            case = case.at(random.u64(200..20_000), cue.unwrap());
        }
        let latest = plain.at(200, HOLD).run().starts(["a"]);
        assert!(case.run().starts(["a"]) <= latest, "seed {seed}");
    }
}
