//! Events that move, change their type or overlap, and marks that outlive their notice.

use lastcall_core::protocol::{self, Marks, Node, Notice, Reason, Source, Stored, Taint};
use lastcall_core::warning::Warning;

use crate::case::{Case, Cue, HIGH, NEVER, clock, event, pod};
use crate::notices::CHOSEN_FREEZE;

const LEAD: &str = "events: {reboot: {lead: 2m}}";

fn rebooting() -> Case {
    Case::new(LEAD, [pod("a", 0, 30, 1000)]).imds(0, [event("Reboot", 100_000)])
}

fn same_id(warning: Warning) -> Warning {
    Warning {
        id: "Reboot-id".into(),
        ..warning
    }
}

fn is_in_service(node: &Node) -> bool {
    !node.is_marked() && !node.unschedulable && node.taints.is_empty()
}

#[test]
fn a_postponed_event_returns_the_node_and_drains_it_again_when_due() {
    let case = rebooting().imds(9000, [event("Reboot", 600_000)]);
    let run = case.at(20_000, Cue::Schedule(pod("b", 0, 30, 0))).run();
    assert_eq!((run.restored(), run.drains()), (vec![9000], 2));
    assert_eq!(run.starts(["b"]), [480_000]);
}

#[test]
fn a_small_move_calls_off_nothing() {
    let run = rebooting().imds(9000, [event("Reboot", 140_000)]).run();
    assert_eq!((run.restored(), run.drains()), (vec![], 1));
}

#[test]
fn an_event_that_becomes_one_that_is_not_drained_for_returns_the_node() {
    for kind in ["Freeze", "Rebalance"] {
        let run = rebooting()
            .imds(9000, [same_id(event(kind, 100_000))])
            .run();
        assert_eq!(run.restored(), [9000], "{kind}");
    }
    let untyped = rebooting().imds(9000, [same_id(event("", 100_000))]).run();
    assert_eq!(untyped.restored(), [0; 0]);
}

#[test]
fn a_restore_by_hand_does_not_disarm_the_event_once_it_has_changed() {
    let restore = |node: &mut Node| protocol::restore(node).unwrap().apply(node);
    let case = rebooting().at(5000, Cue::Edit(restore));
    let case = case.at(6000, Cue::Schedule(pod("b", 0, 30, 0)));
    let start = |next| case.clone().imds(9000, [next]).run().starts(["b"])[0];
    assert_eq!(start(event("Reboot", 100_000)), NEVER);
    assert_eq!(start(event("Reboot", 600_000)), 480_000);
    assert_eq!(start(same_id(event("Preempt", 40_000))), 9000);
}

#[test]
fn a_restore_before_a_new_agents_first_poll_does_not_disarm_an_event_that_has_moved() {
    let restore = |node: &mut Node| protocol::restore(node).unwrap().apply(node);
    let case = rebooting().at(3000, Cue::Restart(0));
    let case = case.at(5000, Cue::Edit(restore));
    let case = case.at(6000, Cue::Schedule(pod("b", 0, 30, 0)));
    let start = |next| case.clone().imds(9000, [next]).run().starts(["b"])[0];
    assert_eq!(start(event("Reboot", 100_000)), NEVER);
    assert_eq!(start(event("Reboot", 600_000)), 480_000);
}

#[test]
fn a_freeze_cuts_no_grace_and_hurries_only_the_pods_that_it_selects() {
    let touchy = pod("touchy", HIGH, 60, 0).label("touchy");
    let pods = [
        pod("first", 0, 120, 50_000),
        pod("other", HIGH, 120, 0),
        touchy,
    ];
    let events = [event("Freeze", 2000), event("Redeploy", 600_000)];
    let run = Case::new(CHOSEN_FREEZE, pods.clone()).imds(0, events).run();
    assert_eq!(run.asked("first"), Some((0, 120)));
    assert_eq!(run.asked("touchy"), Some((0, 60)));
    assert_eq!(run.asked("other"), Some((50_000, 120)));
    let alone = Case::new(CHOSEN_FREEZE, pods).imds(0, [event("Freeze", 2000)]);
    assert_eq!(alone.run().asked("touchy"), Some((0, 60)));
}

#[test]
fn a_warning_overrides_only_the_budgets_of_its_own_pods() {
    let config = "events: {freeze: {action: drain, disruptionBudgets: overrideAtDeadline, selector: touchy}}";
    let pods = [
        pod("touchy", 0, 10, 0).label("touchy"),
        pod("other", 0, 10, 0),
    ];
    let case = Case::new(config, pods.map(|pod| pod.refused_until(NEVER)));
    let run = case
        .imds(0, [event("Freeze", 32_000), event("Redeploy", 602_000)])
        .run();
    assert_eq!(run.deleted("touchy"), Some((17_000, 10)));
    assert_eq!(run.deleted("other"), Some((587_000, 10)));
}

#[test]
fn the_cordon_goes_when_another_drainer_withdraws_its_taint() {
    let taint = |node: &mut Node| {
        let key = "weave.works/kured-node-reboot".into();
        node.taints.push(Taint {
            key,
            ..Taint::default()
        });
    };
    let case = rebooting().at(5000, Cue::Edit(taint)).imds(9000, []);
    assert!(case.clone().run().node.unschedulable);
    let case = case.at(10_000, Cue::Restart(0)).imds(11_000, []);
    let run = case.at(20_000, Cue::Edit(|node| node.taints.clear())).run();
    assert_eq!(run.restored(), [9000, 20_000]);
    assert!(is_in_service(&run.node));
}

#[test]
fn marks_go_although_their_notice_was_removed_while_no_agent_ran() {
    let case = rebooting().with(|case| case.settings.taint = true);
    let case = case.at(5000, Cue::Restart(2000));
    let case = case.at(6000, Cue::Edit(|node| node.notice = Stored::Absent));
    assert_eq!(
        case.clone().run().restored(),
        [136_000],
        "the cloud is silent"
    );
    let run = case.imds(9000, []).run();
    assert_eq!(run.restored(), [9000]);
    assert!(is_in_service(&run.node));
}

#[test]
fn a_restore_during_the_drain_dismisses_nothing_however_late_the_notice_is_rewritten() {
    let restore = |node: &mut Node| protocol::restore(node).unwrap().apply(node);
    let case = Case::new("ack: {required: false}", [pod("a", 0, 30, 1000)]);
    let case = case.with(|case| case.latency = 400).preempt(100_000);
    // The drain ends at 1.4 s, and the kubelet updates the Node before the notice is back.
    let case = case
        .at(1300, Cue::Edit(restore))
        .at(1500, Cue::Edit(|_| {}));
    let run = case.at(9000, Cue::Schedule(pod("b", 0, 30, 0))).run();
    assert_eq!(run.starts(["b"]), [9000]);
}

#[test]
fn a_restore_dismisses_no_event_that_the_notice_had_yet_to_name() {
    let restore = |node: &mut Node| protocol::restore(node).unwrap().apply(node);
    let both = [event("Reboot", 100_000), event("Preempt", 40_000)];
    let case = rebooting().with(|case| case.latency = 400).imds(9000, both);
    let case = case.at(9100, Cue::Edit(restore));
    let run = case.at(12_000, Cue::Schedule(pod("b", 0, 30, 0))).run();
    assert_eq!(run.starts(["b"]), [12_000]);
}

#[test]
fn a_taint_goes_with_a_removed_notice_even_after_a_rehearsal_has_changed_the_label() {
    let mut node = Node::default();
    for (reason, taint) in [(Reason::Shutdown, true), (Reason::SpotEviction, false)] {
        let notice = Notice::new("id".into(), Source::Rehearsal, reason, clock(0).wall);
        let marks = Marks {
            taint,
            ..Marks::default()
        };
        protocol::mark(&node, notice, &marks)
            .unwrap()
            .apply(&mut node);
        node.notice = Stored::Absent;
    }
    protocol::restore(&node).unwrap().apply(&mut node);
    assert!(is_in_service(&node), "{node:?}");
}
