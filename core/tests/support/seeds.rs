//! Runs a check once for each seed, and says how to replay those that fail.

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};

/// `SEEDS=7` or `SEEDS=0..100000` replaces the first `count` seeds.
pub fn chosen(count: u64) -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else {
        return 0..count;
    };
    let number = |text: &str| text.parse().expect("SEEDS is a number, or FROM..TO");
    let seeds: Range<u64> = match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "SEEDS={text} names no seed");
    seeds
}

/// Whether one seed is being replayed, and so each step is worth printing.
pub fn replaying() -> bool {
    std::env::var("SEEDS").is_ok_and(|text| !text.contains(".."))
}

pub fn for_each(seeds: impl Iterator<Item = u64>, check: impl Fn(fastrand::Rng) + RefUnwindSafe) {
    let (target, thread) = (env!("CARGO_CRATE_NAME"), std::thread::current());
    let test = thread.name().unwrap_or_default();
    let fails = |seed: &u64| catch_unwind(|| check(fastrand::Rng::with_seed(*seed))).is_err();
    let tell = |seed: &u64| {
        eprintln!("seed {seed} fails. Replay: SEEDS={seed} cargo test --test {target} {test}");
    };
    // A long run should not have to be repeated for each rare failure.
    let failed: Vec<_> = seeds.filter(fails).inspect(tell).take(8).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}
