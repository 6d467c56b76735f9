//! One behaviour each, with exact times.

use std::collections::BTreeSet;

use super::world::{World, ms, name, warm};
use crate::balancer::{ArmErrorKind, Provisioning};
use crate::controller::{Input, Observation, Preemption};
use crate::protocol::AckResult::{Down, Failed, Skipped};
use crate::protocol::{Progress, Source, Stored};
use crate::record::{Cutoff, Stage};

#[test]
fn a_hundred_nodes_take_at_most_three_writes_a_pool() {
    for pools in [["a/one", "a/two"], ["a/one", "b/one"]] {
        for spacing in [0, 5, 20] {
            let mut world = warm(110, &pools);
            for n in 0..100 {
                world.mark(n);
                world.run(ms(spacing));
            }
            world.run(ms(10_000 - 100 * spacing));
            assert!((0..100).all(|n| world.result(n) == Some(Down)));
            assert!(
                world.pools().all(|pool| pool.writes <= 3),
                "{pools:?} {spacing}"
            );
        }
    }
}

#[test]
fn a_flapping_node_costs_two_writes_a_pool() {
    let mut world = warm(3, &["a/one", "a/two"]);
    for _ in 0..20 {
        world.mark(0);
        world.run(ms(1500));
        world.unmark(0);
        world.run(ms(1500));
    }
    world.run(ms(28_000));
    assert!(world.pools().all(|pool| pool.down.contains(&0)));
    world.run(ms(5000));
    assert!(
        world
            .pools()
            .all(|pool| pool.down.is_empty() && pool.writes == 2)
    );
}

#[test]
fn a_trickle_of_marks_does_not_hold_up_the_first() {
    let mut world = warm(200, &["a/one"]);
    for n in 0..50 {
        world.mark(n);
        world.run(ms(60));
    }
    assert_eq!(world.result(0), Some(Down));
}

#[test]
fn a_failing_load_balancer_matters_only_to_its_own_nodes() {
    for (kind, result) in [
        (ArmErrorKind::Throttled(ms(60_000)), None),
        (ArmErrorKind::Unavailable, None),
        (ArmErrorKind::Refused, Some(Failed)),
    ] {
        let mut world = World::new(1, 4, &["a/one", "b/one"]);
        world.pool("b/one").members = vec![2, 3];
        world.run(ms(2000));
        world.balancers.get_mut("b").unwrap().fault = Some(kind);
        world.mark(0);
        world.mark(2);
        // A refusal has to last for 2 s.
        world.run(ms(2800));
        assert_eq!((world.result(0), world.result(2)), (Some(Down), result));
        assert!(world.pool("a/one").down.contains(&2));
        let setbacks = world
            .observations
            .iter()
            .filter(|n| matches!(n, Observation::Retrying { .. }));
        assert_eq!(setbacks.count(), usize::from(result.is_none()));

        world.balancers.get_mut("b").unwrap().fault = None;
        world.run(ms(62_000));
        assert_eq!(world.result(2), Some(Down));
    }
}

#[test]
fn an_overwritten_down_is_written_again_and_never_acked_from_memory() {
    let mut world = warm(3, &["a/one"]);
    let overwrite = |world: &mut World| {
        let pool = world.pool("a/one");
        pool.shown.clear();
        pool.down.clear();
    };
    world.mark(0);
    world.run(ms(2000));
    overwrite(&mut world);
    world.run(ms(6500));
    assert!(world.pool("a/one").down.contains(&0));

    world.unmark(0);
    world.run(ms(500));
    overwrite(&mut world);
    world.mark(0);
    world.run(ms(2000));
    assert_eq!(
        (world.result(0), world.pool("a/one").writes),
        (Some(Down), 3)
    );
}

#[test]
fn a_restore_that_failed_under_an_earlier_leader_is_finished() {
    let mut world = World::new(1, 3, &["a/one"]);
    let pool = world.pool("a/one");
    pool.down = [0].into();
    pool.provisioning = Provisioning::Failed;
    world.run(ms(3000));
    assert!(world.pool("a/one").down.is_empty());
}

#[test]
fn a_pool_that_the_node_has_just_joined_is_found() {
    let mut world = World::new(1, 3, &["a/one", "b/one"]);
    let hidden = world.balancers.remove("b").unwrap();
    world.run(ms(2000));
    world.balancers.insert("b".into(), hidden);
    world.write_time = ms(100);
    world.mark(0);
    world.run(ms(2000));
    assert_eq!(
        (world.result(0), world.pool("b/one").writes),
        (Some(Down), 1)
    );
}

#[test]
fn the_node_that_lasts_longest_is_the_one_that_stays() {
    let mut world = warm(4, &["a/one"]);
    world.change(&name(3), |node| node.ready = false);
    for n in [2, 0, 1] {
        world.mark(n);
        world.run(ms(10));
    }
    world.run(ms(2000));
    assert_eq!(
        [0, 1, 2].map(|n| world.result(n)),
        [Some(Down), Some(Skipped), Some(Down)]
    );

    // A node that is only waiting out `restoreAfter` takes its place at once.
    world.unmark(0);
    world.run(ms(2000));
    assert_eq!(world.pool("a/one").down, BTreeSet::from([1, 2]));
}

#[test]
fn a_service_with_its_own_pool_keeps_its_node_only_there() {
    let mut world = warm(3, &["a/shared", "a/ns-web"]);
    world.feed(Input::Service("ns/web".into(), Some([name(0)].into())));
    world.mark(0);
    world.run(ms(3000));
    assert_eq!(world.result(0), Some(Skipped));
    assert_eq!(
        (world.pool("a/shared").writes, world.pool("a/ns-web").writes),
        (1, 0)
    );
}

#[test]
fn a_dead_node_does_not_keep_its_reused_address_down() {
    let mut world = warm(3, &["a/one"]);
    world.mark(0);
    world.run(ms(2000));
    let dead = world.change(&name(0), |node| node.ready = false).unwrap();
    world.change(&name(1), |node| node.addresses = dead.addresses);
    world.run(ms(32_000));
    assert!(world.pool("a/one").down.is_empty());
}

#[test]
fn a_follower_writes_nothing() {
    let mut world = warm(3, &["a/one"]);
    world.feed(Input::LeadUntil(world.now + ms(100)));
    world.run(ms(100));
    world.mark(0);
    world.run(ms(10_000));
    assert_eq!((world.result(0), world.pool("a/one").writes), (None, 0));
    assert!(world.reports.is_empty());
}

#[test]
fn progress_reports_cause_no_work() {
    let mut world = warm(3, &["a/one"]);
    world.mark(0);
    world.run(ms(2000));
    let (calls, wake_at) = (world.calls, world.controller.wake_at());
    world.change(&name(0), |node| {
        if let Stored::Valid(notice) = &mut node.notice {
            notice.progress = Some(Progress::default());
        }
    });
    world.run(ms(100));
    assert_eq!((world.calls, world.controller.wake_at()), (calls, wake_at));
}

#[test]
fn an_event_makes_a_notice_that_expires() {
    let mut world = warm(3, &["a/one"]);
    let event = Preemption::from_event(&name(0), "", "Preempt Started.", world.wall()).unwrap();
    world.feed(Input::Preemption(event.clone()));
    world.run(ms(2000));
    assert_eq!(
        world.nodes["n0"].notice.get().unwrap().source,
        Source::NodeEvent
    );
    assert_eq!(world.result(0), Some(Down));

    world.restart();
    world.run(ms(155_000));
    // A new list brings the old Event again.
    world.feed(Input::Preemption(event));
    world.run(ms(1000));
    assert!(!world.nodes["n0"].is_marked() && world.pool("a/one").down.is_empty());
    let reports: Vec<_> = world.reports.iter().map(|(s, r)| (*s, r.cutoff)).collect();
    assert_eq!(
        reports,
        [(Stage::Start, None), (Stage::End, Some(Cutoff::Silence))]
    );
}

#[test]
fn a_restored_node_is_marked_again_only_if_the_event_is_repeated() {
    let mut world = warm(3, &["a/one"]);
    for _ in 0..2 {
        let event = Preemption::from_event(&name(0), "", "Preempt Started.", world.wall());
        world.feed(Input::Preemption(event.unwrap()));
        world.run(ms(2000));
        assert!(world.nodes["n0"].is_marked());
        world.unmark(0);
        world.run(ms(5000));
        assert!(!world.nodes["n0"].is_marked());
    }
}

#[test]
fn an_eviction_that_has_started_meanwhile_does_not_undo_a_restore() {
    let mut world = warm(3, &["a/one"]);
    for message in ["Preempt Scheduled: soon", "Preempt Started."] {
        let event = Preemption::from_event(&name(0), "", message, world.wall());
        world.feed(Input::Preemption(event.unwrap()));
        world.run(ms(20_000));
        assert!(world.nodes["n0"].is_marked());
    }
    world.unmark(0);
    world.run(ms(5000));
    assert!(!world.nodes["n0"].is_marked());
}

#[test]
fn a_late_event_does_not_undo_the_agents_restore() {
    let mut world = warm(3, &["a/one"]);
    world.mark(0);
    world.run(ms(40_000));
    world.unmark(0);
    world.run(ms(1000));
    let event = Preemption::from_event(&name(0), "", "Preempt Started.", world.wall()).unwrap();
    world.feed(Input::Preemption(event));
    world.run(ms(1000));
    assert!(!world.nodes["n0"].is_marked());
}
