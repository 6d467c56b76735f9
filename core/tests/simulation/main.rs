//! Agents and two controller replicas, on their real decision code, in a world that misbehaves.
//! See docs/simulation.md.

mod agent;
mod api;
mod arm;
mod controller;
mod events;
mod faults;
mod invariants;
mod recording;
#[path = "../support/seeds.rs"]
mod seeds;
mod vm;
mod world;

use std::collections::BTreeMap;
use std::sync::Mutex;

use world::World;

const SEEDS: u64 = 2000;
/// What the invariants judge. If the seeds stopped reaching one, it would hold for no good reason.
const MUST_HAPPEN: [&str; 10] = [
    "lock released when done",
    "lock released at the end",
    "ack down",
    "ack skipped",
    "ack failed",
    "budget overridden",
    "event approved",
    "restore beside another's mark",
    "pool written",
    "leader changed",
];

fn simulate(half: u64) {
    let totals = Mutex::new(BTreeMap::<_, u64>::new());
    let seeds = seeds::chosen(SEEDS);
    let count = seeds.end - seeds.start;
    seeds::for_each(seeds.filter(|seed| seed % 2 == half), |rng| {
        for (what, times) in World::new(rng).run() {
            *totals.lock().unwrap().entry(what).or_default() += times;
        }
    });
    let totals = totals.into_inner().unwrap();
    println!("{totals:#?}");
    for what in MUST_HAPPEN {
        assert!(count < SEEDS || totals.contains_key(what), "never: {what}");
    }
}

#[test]
fn seeds_that_once_failed() {
    let seeds = [16893, 32453, 40948, 48846, 77413, 129_425, 179_777, 531_977];
    seeds::for_each(seeds.into_iter(), |rng| drop(World::new(rng).run()));
}

// Two tests, for two cores.
#[test]
fn even_seeds() {
    simulate(0);
}

#[test]
fn odd_seeds() {
    simulate(1);
}
