//! Coming events, turns and advisories, with the controller's answers played by hand.

use lastcall_core::action::Action;
use lastcall_core::protocol::{
    ComingEvent, Holds, Node, Outcome, PodAdvice, Reason, Stored, Turn, TurnState,
};
use lastcall_core::warning::Warning;

use crate::bench::Bench;
use crate::case::{Case, Cue, NEVER, Workload, clock, event, pod};

/// The Reboot is due at 900 s, and its lead begins at 600 s.
const TURNS: &str = "events.reboot: {approve: turn, lead: 5m, window: 'sat 2:00-5:00'}";
const PREPARE: &str = "events.rebalance: {action: prepare, expireAfter: 2m}";

fn answer(node: &mut Node, state: TurnState) {
    let turn = Turn {
        event_id: node.events.get().unwrap().events[0].id.clone(),
        state,
        since: clock(0).wall,
        until: Some(clock(100_000).wall),
        waits_for: None,
        message: None,
        failures: 0,
    };
    node.turn = Some(turn).into();
}

const GRANT: Cue = Cue::Edit(|node| answer(node, TurnState::Draining));
const APPROVE: Cue = Cue::Edit(|node| answer(node, TurnState::Approved));
const TAKE_BACK: Cue = Cue::Edit(|node| node.turn = Stored::Absent);

fn reboot(config: &str) -> Case {
    Case::new(config, [pod("a", 0, 30, 1000)]).imds(0, [event("Reboot", 900_000)])
}

/// Each list that the agent wrote, and when.
fn announced(run: &Bench) -> Vec<(u64, Vec<ComingEvent>)> {
    let list = |(at, action): &(u64, Action)| match action {
        Action::Announce(edit) => Some((*at, edit.events.clone()?.unwrap_or_default().events)),
        _ => None,
    };
    run.actions.iter().filter_map(list).collect()
}

#[test]
fn an_event_is_on_the_node_from_its_first_sight_until_its_drain_or_its_end() {
    let shown = ComingEvent {
        drain_at: Some(clock(600_000).wall),
        ..ComingEvent::new("Reboot-id", Reason::Reboot, clock(900_000).wall)
    };
    let case = reboot("events.reboot.lead: 5m");
    let lists = |until| [(0, vec![shown.clone()]), (until, vec![])];
    assert_eq!(announced(&case.clone().run()), lists(600_000));
    assert_eq!(announced(&case.imds(9000, []).run()), lists(9000));
    let ignored = announced(&reboot("events.reboot.action: ignore").run());
    assert_eq!(ignored[0].1[0].drain_at, None);
    assert_eq!(announced(&Case::new("", []).preempt(32_000).run()), []);
}

#[test]
fn a_person_who_asks_for_a_restart_waits_for_no_window() {
    let request = |by_user| {
        let warning = Warning {
            by_user,
            ..event("Reboot", 900_000)
        };
        let shown = announced(&Case::new(TURNS, []).imds(0, [warning]).run())[0].1[0].clone();
        (shown.wants_turn, shown.window)
    };
    assert_eq!(request(false), (true, Some("Sat 02:00-05:00 UTC".into())));
    assert_eq!(request(true), (true, None));
}

#[test]
fn a_turn_brings_the_drain_forward_and_only_the_controller_allows_the_approval() {
    let run = reboot(TURNS).at(10_000, GRANT).at(30_000, APPROVE).run();
    assert_eq!(
        (run.starts(["a"]), run.approved()),
        ([10_000], vec![30_000])
    );
    let run = reboot(TURNS).run();
    assert_eq!((run.starts(["a"]), run.approved()), ([600_000], vec![]));
    let unasked = reboot("events.reboot.lead: 5m").at(10_000, APPROVE).run();
    assert_eq!(
        (unasked.starts(["a"]), unasked.approved()),
        ([600_000], vec![])
    );
}

#[test]
fn an_event_for_several_vms_is_approved_in_its_turn() {
    let shared = Warning {
        can_approve: false,
        shared_by: Some(3),
        ..event("Reboot", 900_000)
    };
    let run = Case::new(TURNS, [])
        .imds(0, [shared])
        .at(5000, APPROVE)
        .run();
    assert_eq!(announced(&run)[0].1[0].vms, Some(3));
    assert_eq!(run.approved(), [5000]);
}

#[test]
fn a_turn_that_is_taken_back_or_abandoned_restores_the_node_until_its_lead() {
    let granted = reboot(TURNS).at(10_000, GRANT);
    let run = granted.clone().at(50_000, TAKE_BACK).run();
    assert_eq!((run.restored(), run.drains()), (vec![50_000], 2));
    let run = granted.clone().run();
    assert_eq!((run.restored(), run.drains()), (vec![220_000], 2));
    let approved = granted.at(20_000, APPROVE).at(50_000, TAKE_BACK).run();
    assert_eq!((approved.restored(), approved.drains()), (vec![], 1));
}

#[test]
fn a_restarted_agent_carries_on_its_turn() {
    let case = reboot(TURNS).at(10_000, GRANT).at(20_000, Cue::Restart(0));
    let run = case
        .imds(20_100, [event("Reboot", 900_000)])
        .at(30_000, APPROVE)
        .run();
    assert_eq!(
        (run.drains(), run.restored(), run.approved()),
        (1, vec![], vec![30_000])
    );
}

fn web(name: &str) -> Workload {
    pod(name, 0, 30, 1000).with(|w| {
        w.pod.owner = Some(name.into());
        w.pod.of_deployment = true;
        w.pod.ready = true;
    })
}

fn advised(config: &str) -> Case {
    Case::new(config, [web("a"), web("b")]).imds(0, [Warning::advisory("id")])
}

const A_IS_REPLACED: Cue = Cue::Edit(|node| {
    let advice = PodAdvice {
        released: true,
        replaced: true,
        ..PodAdvice::default()
    };
    let id = node.notice.get().unwrap().id.clone();
    node.holds = Some(Holds {
        id,
        pods: [("a".into(), advice)].into(),
    })
    .into();
});

#[test]
fn an_advisory_needs_both_a_setting_and_a_turn() {
    assert!(advised("").run().written.is_empty() && announced(&advised("").run()).is_empty());
    let run = advised(PREPARE).run();
    let times: Vec<_> = announced(&run)
        .iter()
        .map(|(at, list)| (*at, list.len()))
        .collect();
    assert_eq!((times, run.drains()), (vec![(0, 1), (120_000, 0)], 0));
    let run = advised("events.rebalance.action: drain")
        .at(1000, GRANT)
        .run();
    assert_eq!(run.starts(["a", "b"]), [6000, 6000]);
}

#[test]
fn preparing_stops_only_replaced_pods_and_is_undone_when_it_expires() {
    let config = format!("{PREPARE}\nphases: [{{name: all, minPriority: 0, units: [db]}}]");
    let case = advised(&config).at(1000, GRANT).at(9000, A_IS_REPLACED);
    let restarted = case.clone().at(20_000, Cue::Restart(0));
    for case in [
        case.clone(),
        case.imds(5000, []),
        restarted.imds(20_500, [Warning::advisory("id")]),
    ] {
        let run = case.run();
        assert!(run.written[0].1.unschedulable);
        assert_eq!(run.starts(["a", "b"]), [9000, NEVER]);
        assert_eq!(
            run.times(|action| matches!(action, Action::Run { .. })),
            [0; 0]
        );
        assert_eq!(run.finished(), (120_000, Outcome::Cancelled));
        assert_eq!((run.restored(), run.drains()), (vec![120_000], 1));
    }
}

#[test]
fn preparing_becomes_the_drain_when_the_preempt_comes() {
    let on_node = Case::new(PREPARE, [web("a"), web("b")]).at(0, Cue::Edit(|n| n.at_risk = true));
    for case in [advised(PREPARE), on_node] {
        let case = case.at(1000, GRANT).at(9000, A_IS_REPLACED);
        let run = case.imds(40_000, [event("Preempt", 45_000)]).run();
        assert_eq!(run.asked("b"), Some((40_000, 5)));
        assert_eq!((run.drains(), run.finished().1), (1, Outcome::Clean));
        assert_eq!(run.notices().last().unwrap().reason, Reason::SpotEviction);
        assert_eq!(run.restored(), [0; 0]);
    }
}
