//! An error that passes must not decide an ack, and one that lasts must.

use super::world::{World, ms, warm};
use crate::balancer::ArmErrorKind::{self, NotFound, Refused};
use crate::controller::Observation;
use crate::protocol::AckResult::{self, Down, Failed, Skipped};

fn acks(world: &World) -> Vec<AckResult> {
    let result = |observation: &Observation| match observation {
        Observation::Acked { result, .. } => Some(*result),
        _ => None,
    };
    world.observations.iter().filter_map(result).collect()
}

fn fail(world: &mut World, error: Option<ArmErrorKind>) {
    world.balancers.get_mut("a").unwrap().fault = error;
}

#[test]
fn one_second_of_errors_only_delays_the_ack() {
    for kind in [NotFound, Refused] {
        let mut world = warm(3, &["a/one"]);
        fail(&mut world, Some(kind));
        world.mark(0);
        world.run(ms(1000));
        fail(&mut world, None);
        world.run(ms(2500));
        assert_eq!(acks(&world), [Down], "{kind:?}");
    }
}

#[test]
fn a_list_that_omits_a_working_load_balancer_changes_nothing() {
    let mut world = warm(3, &["a/one"]);
    world.balancers.get_mut("a").unwrap().unlisted = true;
    world.mark(0);
    world.run(ms(2000));
    assert_eq!(acks(&world), [Down]);
}

#[test]
fn a_deleted_load_balancer_holds_up_no_ack() {
    let mut world = warm(3, &["a/one"]);
    world.balancers.get_mut("a").unwrap().unlisted = true;
    fail(&mut world, Some(NotFound));
    world.mark(0);
    world.run(ms(1000));
    assert_eq!(acks(&world), [Skipped]);
}

#[test]
fn a_listed_load_balancer_that_stays_missing_fails_the_ack_until_it_is_back() {
    let mut world = warm(3, &["a/one"]);
    fail(&mut world, Some(NotFound));
    world.mark(0);
    world.run(ms(7000));
    fail(&mut world, None);
    world.run(ms(2500));
    assert_eq!(acks(&world), [Failed, Down]);
}
