//! Agents and two controller replicas, on their real decision code, in a world that misbehaves.
//! See docs/simulation.md.

mod agent;
mod arm;
mod controller;
mod events;
mod evictions;
mod executor;
mod faults;
mod invariants;
mod network;
mod nodes;
mod others;
mod pod_requests;
mod pods;
mod poller;
#[path = "../support/seeds.rs"]
mod seeds;
mod settings;
mod state_file;
mod tasks;
mod told;
mod turns;
mod vm;
mod volumes;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::Mutex;

use fastrand::Rng;
use world::World;

const SEEDS: u64 = 2000;
/// The cases that the invariants judge. If the seeds stopped reaching one, its invariant would hold
/// for no good reason.
const MUST_HAPPEN: &[&str] = &[
    "lock released when done",
    "lock released at the end",
    "lock held through a Freeze",
    "whole grace despite a Freeze",
    "budget overridden",
    "deleted with no refusal",
    "eviction resent",
    "many requests in flight",
    "replacement evicted",
    "DaemonSet pod stopped after an unmount",
    "false 404 or 201",
    "clean with a volume",
    "clean with a pod that came back",
    "drain beside old trouble",
    "event approved on a node",
    "event approved on a plain VM",
    "event approved in its turn",
    "drain brought forward by a turn",
    "pod held by a bad controller",
    "drain called off by a change",
    "drain again after a restore by hand",
    "postponed event came due",
    "restore beside another's mark",
    "rival left lastcall's cordon",
    "notice removed by hand",
    "undone on a node",
    "undone on a plain VM",
    "one of several undone",
    "undo failed",
    "undo interrupted",
    "ack down",
    "ack skipped",
    "ack failed",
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

// The seeds are split between two tests, so that two cores can share them.
#[test]
fn even_seeds() {
    simulate(0);
}

#[test]
fn odd_seeds() {
    simulate(1);
}

/// Long runs found a bug with each of these. A change to the world can make a seed tell another story.
#[test]
fn seeds_that_once_failed() {
    let seeds = [
        22_934, 115_280, 144_071, 145_555, 179_777, 249_949, 348_280, 371_811, 451_977, 531_977,
        582_217, 652_051, 675_790, 690_212, 762_262, 899_536,
    ];
    seeds::for_each(seeds.into_iter(), |rng| drop(World::new(rng).run()));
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
