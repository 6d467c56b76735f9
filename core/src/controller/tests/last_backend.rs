//! Which node stays when every backend of a pool is marked.

use std::collections::BTreeSet;

use super::world::{World, ms, name, warm};
use crate::controller::Input;
use crate::protocol::AckResult::{Down, Skipped};
use crate::protocol::{Reason, Source, Stored, Taint};

/// Marks node 0 with `first` and lets it go `Down`. Then evicts node 1, the only other one.
fn evict_the_other(first: impl FnOnce(&mut World)) -> World {
    let mut world = warm(2, &["a/one", "b/one"]);
    first(&mut world);
    world.run(ms(2000));
    assert_eq!(world.result(0), Some(Down));
    world.mark(1);
    world.run(ms(2000));
    world
}

#[track_caller]
fn assert_stays(world: &World, stays: usize, goes: usize) {
    assert_eq!(
        [world.result(stays), world.result(goes)],
        [Some(Skipped), Some(Down)]
    );
    assert!(
        world
            .pools()
            .all(|pool| pool.down == BTreeSet::from([goes]))
    );
}

#[test]
fn a_node_labelled_by_hand_returns_for_one_that_is_evicted() {
    let world = evict_the_other(|world| world.label(0));
    assert_stays(&world, 0, 1);
    assert!(
        world.pools().all(|pool| pool.writes == 2),
        "one write swaps them"
    );
}

#[test]
fn a_later_deadline_returns_for_an_earlier_one() {
    assert_stays(
        &evict_the_other(|w| w.mark_for(0, Reason::Reboot, ms(900_000))),
        0,
        1,
    );
}

#[test]
fn a_freeze_or_a_rehearsal_ends_no_vm() {
    assert_stays(
        &evict_the_other(|w| w.mark_for(0, Reason::Freeze, ms(10_000))),
        0,
        1,
    );
    let rehearse = |world: &mut World| {
        world.mark(0);
        world.change(&name(0), |node| {
            if let Stored::Valid(notice) = &mut node.notice {
                notice.source = Source::Rehearsal;
            }
        });
    };
    assert_stays(&evict_the_other(rehearse), 0, 1);
}

#[test]
fn a_node_that_another_tool_is_removing_does_not_last() {
    let mut world = warm(2, &["a/one"]);
    let key = "ToBeDeletedByClusterAutoscaler".into();
    world.change(&name(0), |node| {
        node.taints.push(Taint {
            key,
            ..Taint::default()
        })
    });
    world.label(0);
    world.mark_for(1, Reason::Reboot, ms(900_000));
    world.run(ms(2000));
    assert_stays(&world, 1, 0);
}

#[test]
fn a_deadline_that_moves_changes_the_choice() {
    let mut world = evict_the_other(|world| world.mark(0));
    assert_stays(&world, 1, 0);
    world.change(&name(0), |node| {
        if let Stored::Valid(notice) = &mut node.notice {
            notice.deadline += ms(600_000);
        }
    });
    world.run(ms(2000));
    assert_stays(&world, 0, 1);
}

#[test]
fn a_marked_node_returns_when_the_last_backend_dies_without_warning() {
    let mut world = warm(2, &["a/one"]);
    world.label(0);
    world.run(ms(2000));
    world.change(&name(1), |node| node.ready = false);
    world.run(ms(2000));
    assert_eq!(world.result(0), Some(Skipped));
    assert!(world.pool("a/one").down.is_empty());
}

#[test]
fn a_node_kept_for_a_service_does_not_stand_in_for_the_whole_pool() {
    let world = evict_the_other(|world| {
        world.feed(Input::Service("ns/web".into(), Some([name(1)].into())));
        world.label(0);
    });
    assert!(world.pools().all(|pool| pool.down.is_empty()));
}

#[test]
fn a_failing_load_balancer_keeps_no_node_out_of_another() {
    let mut world = warm(2, &["a/one", "b/one"]);
    world.label(0);
    world.run(ms(2000));
    world.balancers.get_mut("b").unwrap().fault = Some(crate::balancer::ArmErrorKind::Unavailable);
    world.mark(1);
    world.run(ms(2000));
    assert_eq!(world.pool("a/one").down, BTreeSet::from([1]));
}
