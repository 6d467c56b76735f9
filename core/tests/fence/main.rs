//! Fencing in a seeded world that knows the truth about every VM.
//!
//! `machine` lives out each VM's story, `cloud` answers late or not at all, `cluster` is the API
//! server with its own controllers, and `world` runs two replicas against them. Every write is judged
//! in `verdict` at the moment it takes effect.

mod cloud;
mod cluster;
mod machine;
#[path = "../support/seeds.rs"]
mod seeds;
mod verdict;
mod world;

use std::sync::atomic::{AtomicUsize, Ordering};

use lastcall_core::fence::FENCES_A_MINUTE;
use machine::{Fate, Machine};
use world::{Weather, World};

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;

#[test]
fn no_vm_is_fenced_while_it_runs_whatever_else_goes_wrong() {
    let (worlds, fences) = (AtomicUsize::new(0), AtomicUsize::new(0));
    seeds::for_each(seeds::chosen(100), |mut random| {
        let machines = (0..4).map(|n| Machine::with_random_life(n, &mut random));
        let machines = machines.collect();
        let weather = Weather::random(&mut random);
        let mut world = World::new(random, machines, weather);
        world.run_until(25 * MINUTE);
        world.weather = Weather::default();
        world.run_until(50 * MINUTE);
        world.check_settled();
        worlds.fetch_add(1, Ordering::Relaxed);
        fences.fetch_add(world.verdict.fences.len(), Ordering::Relaxed);
    });
    // A fencer that did nothing would be safe too.
    assert!(seeds::replaying() || fences.into_inner() > worlds.into_inner());
}

#[test]
fn a_vm_that_is_off_is_cleared_within_seconds_and_its_pods_are_followed() {
    seeds::for_each(seeds::chosen(60), |mut random| {
        let fate = [Fate::Deallocated, Fate::Deleted, Fate::ShutDown][random.usize(..3)];
        let has_notice = random.bool();
        let mut machine = Machine::new(0);
        let went = 7 * MINUTE + random.u64(..MINUTE);
        let known_off = machine.ends(went, fate, has_notice, &mut random);
        let mut world = World::new(random, vec![machine], Weather::default());
        let silence = if has_notice { 12 } else { 22 } * SECOND;
        world.run_until(known_off.max(went + silence) + 3 * SECOND);
        assert!(world.cluster.nodes[0].pods.is_empty());

        world.run_until(went + 2 * MINUTE);
        let [record] = &world.verdict.records[..] else {
            panic!("records: {:?}", world.verdict.records);
        };
        assert!(world::wall(went - 10 * SECOND) <= record.went && record.went <= world::wall(went));
        assert!(record.proven >= world::wall(known_off - SECOND));
        assert_eq!(record.notice.is_some(), has_notice);
        assert_eq!(record.pods.len(), 2);
        assert!(record.pods.iter().all(|p| p.back > Some(record.proven)));
    });
}

#[test]
fn a_wave_is_fenced_at_the_limit_and_within_the_clouds_limits() {
    seeds::for_each(seeds::chosen(3), |mut random| {
        let mut machines: Vec<_> = (0..35).map(Machine::new).collect();
        for machine in &mut machines {
            machine.ends(7 * MINUTE, Fate::Deallocated, true, &mut random);
        }
        let mut world = World::new(random, machines, Weather::default());
        world.run_until(8 * MINUTE);
        assert_eq!(world.verdict.fences.len(), FENCES_A_MINUTE);
        world.restart_leader();
        world.run_until(12 * MINUTE);
        assert!(world.cluster.nodes.iter().all(|node| node.pods.is_empty()));
    });
}

#[test]
fn a_dead_vm_is_found_among_hundreds_that_are_only_cut_off() {
    seeds::for_each(seeds::chosen(1), |mut random| {
        let mut machines: Vec<_> = (0..300).map(Machine::new).collect();
        for machine in &mut machines {
            machine.notices.push((3 * MINUTE, 20 * MINUTE));
            machine.cut_off(4 * MINUTE, 10 * MINUTE);
        }
        machines[299] = Machine::new(299);
        machines[299].ends(6 * MINUTE, Fate::Deallocated, false, &mut random);
        let mut world = World::new(random, machines, Weather::default());
        world.run_until(7 * MINUTE + 30 * SECOND);
        assert_eq!(world.verdict.fences.len(), 1);
    });
}
