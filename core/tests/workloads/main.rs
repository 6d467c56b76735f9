//! Agents and a controller, on their real decision code, in a model of Deployments and their
//! controllers. See docs/simulation.md.

mod agent;
mod controller;
mod deployments;
mod faults;
mod invariants;
mod pods;
#[path = "../support/seeds.rs"]
mod seeds;
mod world;

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::sync::Mutex;

use fastrand::Rng;
use world::World;

const SEEDS: u64 = 1000;
/// The cases that the invariants judge. If the seeds stopped reaching one, its invariant would hold
/// for no good reason.
const MUST_HAPPEN: &[&str] = &[
    "released",
    "put back",
    "removed",
    "release landed late",
    "forbidden pod evicted",
    "held to the end",
    "budget overridden after a hold",
    "kept up",
    "kept up through two notices",
];

#[test]
fn services_stay_up_and_no_release_or_hold_does_harm() {
    let happened = Mutex::new(BTreeSet::new());
    let seeds = seeds::chosen(SEEDS);
    let count = seeds.end - seeds.start;
    seeds::for_each(seeds, |rng| {
        let cases = World::new(rng).run();
        happened.lock().unwrap().extend(cases);
    });
    let happened = happened.into_inner().unwrap();
    for what in MUST_HAPPEN {
        assert!(count < SEEDS || happened.contains(what), "never: {what}");
    }
}

/// `scripts/simulate-breaks` runs this on a build with a planted bug, which `$INVARIANT` must catch.
#[test]
#[ignore = "it needs a planted bug"]
fn first_seed_that_breaks_an_invariant() {
    let prefix = format!("[{}]", std::env::var("INVARIANT").unwrap());
    let breaks_it = |seed: &u64| {
        let panic = catch_unwind(|| World::new(Rng::with_seed(*seed)).run()).err();
        let message = panic.and_then(|panic| panic.downcast::<String>().ok());
        message.is_some_and(|message| message.starts_with(&prefix))
    };
    let seed = (0..SEEDS).find(breaks_it).expect("no seed breaks it");
    println!("caught at seed {seed}");
}
