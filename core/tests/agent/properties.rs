//! What holds for any pods, settings, notice and timing. The expected values are worked out here,
//! and not with the machine's own rules.

use std::time::Duration;

use fastrand::Rng;
use lastcall_core::action::{Action, Observation};
use lastcall_core::config::{Budgets, DaemonSets, HoldPods, Phase, Settings};
use lastcall_core::pod::{Pod, PodState, Role};
use lastcall_core::protocol::{AckResult, DRAINING, Node, Reason, Taint};

use crate::bench::Bench;
use crate::case::{CRITICAL, Case, Cue, HIGH, NEVER, Workload, clock, pod};
use crate::seeds::{chosen, for_each};

const SEEDS: u64 = 200;
/// The most that one eviction waits for another of its workload.
const PACE: u64 = 20;

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

fn ms(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

fn any_workload(rng: &mut Rng, number: usize) -> Workload {
    let priority = pick(rng, &[-7, 0, 1, HIGH, 5000, CRITICAL, CRITICAL + 1000]);
    let grace = pick(rng, &[0, 1, 3, 5, 8, 12, 20, 30, 600]);
    let needs = pick(rng, &[1, 2000, 20_000, NEVER]);
    let mut w = pod(&format!("p{number}"), priority, grace, rng.u64(..needs));
    w.pod.workload = format!("w{}", rng.u8(..4));
    match rng.u8(..16) {
        0 => w.pod.role = pick(rng, &[Role::Agent, Role::Mirror, Role::Controller]),
        1 => w.pod.role = Role::DaemonSet,
        2 => w.pod.state = PodState::Stopping(Duration::from_secs(rng.u64(1..40))),
        3 => w.hangs = true,
        4 => w.refused_until = NEVER,
        5 => w.refused_until = rng.u64(..20_000),
        6..9 => w = w.with_volume(),
        _ => {}
    }
    if w.refused_until > 0 && rng.bool() {
        w = w.with_volume();
    }
    if rng.u8(..3) == 0 { w.serving() } else { w }
}

fn any_settings(rng: &mut Rng) -> Settings {
    let mut floors = [0, 1, HIGH, 2000, CRITICAL];
    rng.shuffle(&mut floors);
    let count = rng.usize(1..=floors.len());
    let phase = |floor: &i32| Phase {
        name: format!("from-{floor}"),
        min_priority: Some(*floor),
        time: Duration::from_secs(rng.u64(1..30)),
        after: Duration::from_secs(pick(rng, &[0, 0, 0, 0, 3, 40])),
        ..Phase::default()
    };
    let mut settings = Settings {
        phases: floors[..count].iter().map(phase).collect(),
        daemon_sets: pick(rng, &[DaemonSets::Keep, DaemonSets::Stop]),
        margin: Duration::from_millis(rng.u64(..5000)),
        taint: rng.bool(),
        ..Settings::default()
    };
    settings.ack.required = rng.u8(..5) > 0;
    settings.ack.hold_pods = pick(rng, &[HoldPods::Serving, HoldPods::All, HoldPods::None]);
    settings.ack.hold_for = Duration::from_secs(rng.u64(..30));
    if rng.u8(..4) == 0 {
        settings.events.preempt.disruption_budgets = Budgets::Respect;
        settings.events.shutdown.disruption_budgets = Budgets::Respect;
    }
    settings
}

/// A case with no notice yet, and a deadline for one.
fn any_case(rng: &mut Rng) -> (Case, u64) {
    let count = rng.usize(..9);
    let mut case = Case::new("", (0..count).map(|number| any_workload(rng, number)));
    case.settings = any_settings(rng);
    let ack = pick(rng, &[3000, 12_000, 12_000, NEVER]);
    let results = [AckResult::Down, AckResult::Skipped, AckResult::Failed];
    case.ack = (rng.u64(..ack), pick(rng, &results));
    case.latency = pick(rng, &[0, 5, 100, 900]);
    case.unmount = rng.u64(..8000);
    let longest = pick(rng, &[12_000, 40_000, 40_000, 100_000]);
    (case, rng.u64(..longest))
}

/// Runs it under a Preempt or a shutdown, and gives the end too.
fn any_drain(rng: &mut Rng) -> (Bench, u64) {
    let (case, deadline) = any_case(rng);
    let end = deadline.saturating_sub(ms(case.settings.margin));
    let case = if rng.bool() {
        case.preempt(deadline)
    } else {
        case.shutdown(0, deadline)
    };
    (case.imds(110_000, []).no_shutdown(110_000).run(), end)
}

/// The phase that must see to this pod, as the kubelet would choose it.
fn phase_of(pod: &Pod, settings: &Settings) -> Option<usize> {
    let kept = settings.daemon_sets == DaemonSets::Keep || pod.priority > CRITICAL;
    if matches!(pod.role, Role::Agent | Role::Mirror) || (pod.role == Role::DaemonSet && kept) {
        return None;
    }
    let floors = || settings.phases.iter().map(|phase| phase.min_priority);
    let fitting = floors().filter(|floor| *floor <= Some(pod.priority)).max();
    let floor = fitting.or(floors().min());
    floors().position(|candidate| Some(candidate) == floor)
}

#[test]
fn phases_start_in_order_and_every_pod_is_asked_in_its_own() {
    for_each(chosen(SEEDS), |mut rng| {
        let (run, end) = any_drain(&mut rng);
        let settings = &run.case.settings;
        let phases = run.actions.iter().filter_map(|(at, action)| match action {
            Action::Emit(Observation::PhaseStarted { name, .. }) => {
                Some((settings.phases.iter().position(|p| p.name == *name)?, *at))
            }
            _ => None,
        });
        let phases: Vec<_> = phases.collect();
        assert!(phases.is_sorted_by(|a, b| a.0 < b.0), "{phases:?}");
        let last_call = end.saturating_sub(8000);
        for Workload { pod, .. } in &run.case.pods {
            let phase = phase_of(pod, settings).filter(|_| pod.state == PodState::Running);
            let asked = run.asked(&pod.name);
            assert_eq!(asked.is_some(), phase.is_some(), "{pod:?}");
            if let (Some(phase), Some((asked, _))) = (phase, asked) {
                // A DaemonSet pod may have been moved to the phase of a pod with a volume.
                let may_move = pod.role == Role::DaemonSet;
                let is_its_own = |index| index == phase || (may_move && index > phase);
                let (phase, began) = *phases.iter().find(|(index, _)| is_its_own(*index)).unwrap();
                assert!(began >= ms(settings.phases[phase].after).min(last_call));
                // On a short notice the phases may use the first 8 s to keep their order.
                let latest = last_call.max(8000) + PACE * run.case.pods.len() as u64;
                assert!((began..=latest).contains(&asked), "{pod:?} at {asked}");
            }
        }
    });
}

#[test]
fn grace_is_never_zero_nor_longer_than_the_pods_own_nor_cut_for_nothing() {
    for_each(chosen(SEEDS), |mut rng| {
        let (run, end) = any_drain(&mut rng);
        for (at, action) in &run.actions {
            if let Action::Evict(stop) | Action::Delete(stop) = action {
                let workload = run.case.pods.iter().find(|w| w.pod.uid == stop.uid);
                let pod = &workload.unwrap().pod;
                let own = ms(pod.grace).max(1000);
                let given = ms(stop.grace);
                let left = end.saturating_sub(*at);
                assert!((1000..=own).contains(&given), "{pod:?} got {given}");
                // A grace period outlasts the window only as the 5 s that any pod gets.
                assert!(given <= left || given <= 5000, "{pod:?} got {given}");
                assert!(given >= own.min(5000), "{pod:?} got {given}");
                // A cut one wastes under a second, apart from the 5 s for an unmount.
                let spare = if pod.claims.is_empty() { 1000 } else { 6000 };
                assert!(given == own || given + spare > left, "{pod:?} got {given}");
            }
        }
    });
}

#[test]
fn a_budget_is_overridden_neither_early_nor_late_nor_against_the_settings() {
    for_each(chosen(SEEDS), |mut rng| {
        let (run, end) = any_drain(&mut rng);
        let allowed = run.case.settings.events.preempt.disruption_budgets != Budgets::Respect;
        for w in &run.case.pods {
            let Some((asked, _)) = run.asked(&w.pod.name) else {
                assert_eq!(run.deleted(&w.pod.name), None);
                continue;
            };
            let own = ms(w.pod.grace).max(1000);
            let Some((at, grace)) = run.deleted(&w.pod.name) else {
                let never_relents = w.hangs || w.refused_until == NEVER;
                assert!(!(allowed && never_relents), "{w:?} went down with the VM");
                continue;
            };
            assert!(allowed && (w.hangs || w.refused_until > 0), "{w:?}");
            // Not early: the budget had its quarter, and waiting much longer would cut the grace.
            let slack = if w.pod.claims.is_empty() { 3000 } else { 8000 };
            assert!(at >= end / 4 && at + own + slack >= end, "{w:?} at {at}");
            // Not late: the pod keeps its whole grace, unless no earlier delete was allowed.
            let was_first_chance = at <= (end / 4).max(asked + 2000);
            assert!(grace * 1000 == own || was_first_chance, "{w:?} at {at}");
        }
    });
}

#[test]
fn the_lock_goes_exactly_when_the_work_is_done_or_at_the_end() {
    for_each(chosen(SEEDS), |mut rng| {
        let (case, mut deadline) = any_case(&mut rng);
        let mut case = case.shutdown(0, deadline);
        if rng.bool() {
            let preempt = rng.u64(1..60_000);
            (case, deadline) = (case.preempt(preempt), deadline.min(preempt));
        }
        let run = case.imds(110_000, []).no_shutdown(110_000).run();
        let settings = &run.case.settings;
        let pods = run.case.pods.iter().map(|w| &w.pod);
        let ends = pods.filter(|p| phase_of(p, settings).is_some()).map(|pod| {
            let ends = [&run.unmounted, &run.ended][usize::from(pod.claims.is_empty())];
            ends.get(&pod.uid).copied().unwrap_or(NEVER)
        });
        let ack = settings.ack.required.then(|| run.acked.unwrap_or(NEVER));
        let done = ends.chain(ack).max().unwrap_or(0);
        let end = deadline.saturating_sub(ms(settings.margin));
        assert_eq!(run.released(), [done.min(end)]);
    });
}

#[test]
fn a_restore_leaves_the_node_as_others_made_it() {
    fn taint(key: &str) -> Taint {
        Taint {
            key: key.into(),
            value: "theirs".into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        }
    }
    let edits: [fn(&mut Node); 6] = [
        |node| node.taints.push(taint("gpu")),
        |node| node.labels.insert(DRAINING.into(), "theirs".into()),
        |node| node.labels.insert("extra".into(), "theirs".into()),
        // These three cannot be told from lastcall's own once it has made them.
        |node| node.labels.insert("same".into(), "ours".into()),
        |node| node.taints.push(taint(DRAINING)),
        |node| node.unschedulable = true,
    ];
    for_each(chosen(SEEDS), |mut rng| {
        let (mut case, deadline) = any_case(&mut rng);
        let extra = ["extra", "same"].map(|key| (key.into(), "ours".into()));
        case.settings.extra_labels = extra.into();
        let mut expected = Node::default();
        for (index, edit) in edits.into_iter().enumerate() {
            match rng.u8(..3) {
                0 => edit(&mut case.node),
                1 if index < 3 => case = case.at(rng.u64(..30_000), Cue::Edit(edit)),
                _ => continue,
            }
            edit(&mut expected);
        }
        let over = rng.u64(1..40_000);
        let case = case.preempt(deadline).imds(over, []);
        let cue = [Cue::Restart(0), Cue::Reboot][rng.usize(..2)].clone();
        let run = case.at(rng.u64(1..40_000), cue).imds(50_000, []).run();
        assert!(run.drains() > 0 && run.node.notice.is_absent());
        let marks = |mut node: Node| {
            node.taints.sort_by(|a, b| a.key.cmp(&b.key));
            (node.labels, node.taints, node.unschedulable)
        };
        assert_eq!(marks(run.node), marks(expected));
    });
}

/// For each pod that the plan would ask: its name, its start and its grace.
fn plan(case: &Case, deadline: u64) -> Vec<(String, (u64, u64))> {
    let (machine, notice) = (
        case.clone().prepare().machine,
        Duration::from_millis(deadline),
    );
    let report = machine.preview_notice(clock(0), Reason::SpotEviction, notice);
    let rows = report.unwrap().rows.into_iter().map(|row| row.record);
    let asked = rows.filter_map(|r| Some((r.name.replace("shop/", ""), r.asked_ms.zip(r.grace)?)));
    asked.collect()
}

#[test]
fn the_plan_is_what_the_slowest_drain_does() {
    for_each(chosen(SEEDS), |mut rng| {
        let (mut case, deadline) = any_case(&mut rng);
        let planned = plan(&case, deadline);
        (case.immortal, case.ack.0, case.latency) = (true, NEVER, 0);
        for workload in &mut case.pods {
            (workload.hangs, workload.refused_until) = (false, 0);
        }
        let run = case.preempt(deadline).run();
        let evictions = run.times(|action| matches!(action, Action::Evict(_)));
        assert_eq!(evictions.len(), planned.len());
        for (name, planned) in planned {
            assert_eq!(run.asked(&name), Some(planned), "{name}");
        }
    });
}

#[test]
fn no_pod_is_asked_later_than_planned_if_none_comes_or_goes() {
    for_each(chosen(SEEDS * 3), |mut rng| {
        let (mut case, deadline) = any_case(&mut rng);
        case.pods.retain(|w| w.pod.state == PodState::Running);
        let planned = plan(&case, deadline);
        let pacing = PACE * case.pods.len() as u64;
        let run = case.preempt(deadline).imds(110_000, []).run();
        for (name, (latest, _)) in planned {
            let (asked, _) = run.asked(&name).unwrap();
            assert!(asked <= latest + pacing, "{name}: {asked}, not {latest}");
        }
    });
}
