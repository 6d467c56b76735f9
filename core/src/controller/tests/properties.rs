//! Random histories. `LASTCALL_SEEDS` sets how many, and a failure names its seed.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::world::{World, ms, name};
use crate::protocol::{AckResult, Reason};
use crate::record::Stage;

#[test]
fn promises_hold_through_faults_and_restarts() {
    let seeds = std::env::var("LASTCALL_SEEDS").map_or(120, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        assert!(
            std::panic::catch_unwind(|| history(seed)).is_ok(),
            "seed {seed}"
        );
    }
}

fn history(seed: u64) {
    let nodes = 2 + seed as usize % 4;
    let mut world = World::new(seed, nodes, &["a/one", "a/two", "b/one"]);
    world.fault_rate = [0, 10, 30][seed as usize % 3];
    world.write_time = ms(world.random.u64(50..3000));
    world.settings.restore_after = ms([0, 2000, 30_000][world.random.usize(..3)]);
    world.restart();
    for _ in 0..40 {
        let n = world.random.usize(..nodes);
        match world.random.u8(..20) {
            0..4 => world.mark(n),
            4..6 => {
                let notice = ms(world.random.u64(10_000..900_000));
                world.mark_for(n, Reason::Reboot, notice);
            }
            6 => world.label(n),
            7..13 => world.unmark(n),
            13..15 => drop(world.change(&name(n), |node| node.ready ^= true)),
            15..19 => world.restart(),
            _ if n > 1 => world.delete(n),
            _ => {}
        }
        let longest = [60, 600, 4000][world.random.usize(..3)];
        let pause = ms(world.random.u64(..longest));
        world.run(pause);
    }

    // Once the faults stop, every mark has its answer.
    world.fault_rate = 0;
    world.run(ms(70_000));
    let present: Vec<_> = (0..nodes)
        .filter(|n| world.nodes.contains_key(&name(*n)))
        .collect();
    let is_marked = |n: usize| world.nodes[&name(n)].is_marked();
    let has_spare = present
        .iter()
        .any(|&n| !is_marked(n) && world.nodes[&name(n)].ready);
    for &n in present.iter().filter(|&&n| is_marked(n)) {
        let is_down = world.pools().all(|pool| pool.down.contains(&n));
        let expected = if is_down {
            AckResult::Down
        } else {
            AckResult::Skipped
        };
        assert_eq!(world.result(n), Some(expected), "n{n}");
        assert!(is_down || !has_spare, "n{n} was spared for no reason");
    }

    // The last backend is the one that will last: no Ready node that is Down outlives all that serve.
    let lasts_until = |n: &usize| {
        let notice = world.nodes[&name(*n)].notice.get();
        notice.map_or(Timestamp::MAX, |notice| notice.deadline)
    };
    let ready = || present.iter().filter(|n| world.nodes[&name(**n)].ready);
    for pool in world.pools() {
        let serving = ready().filter(|n| !pool.down.contains(n));
        assert_eq!(
            serving.map(lasts_until).max(),
            ready().map(lasts_until).max(),
            "the last backend is not the one that will last"
        );
    }

    // And once the marks go, nothing remains, and the controller falls quiet.
    for &n in &present {
        world.unmark(n);
        world.change(&name(n), |node| node.ready = true);
    }
    world.run(ms(70_000));
    assert!(world.nodes.values().all(|node| node.ack.is_absent()));
    let is_back = |n| world.pools().all(|pool| !pool.down.contains(n));
    assert!(present.iter().all(is_back), "a Down remains");
    let calls = world.calls;
    world.run(ms(60_000));
    assert!(
        world.calls - calls <= 6,
        "{} idle calls",
        world.calls - calls
    );

    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for (stage, record) in &world.reports {
        stages.entry(&record.id).or_default().push(*stage);
    }
    assert!(
        stages
            .values()
            .all(|stages| *stages == [Stage::Start, Stage::End]),
        "{stages:?}"
    );
}
