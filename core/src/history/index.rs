//! Decides which ConfigMap each record goes in, and which old records make room.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::layout::{SHARD_BYTES, SHARDS};
use super::trim::trim;
use crate::config::History;
use crate::record::{Record, Stage};

/// A record as it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    /// Tells the notice from all others, in characters that a ConfigMap's key may have.
    pub name: String,
    pub text: String,
}

impl Stored {
    pub fn of(stage: Stage, record: &Record) -> Option<Self> {
        let safe = |text: &str, most| -> String {
            let is_safe = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
            text.chars().filter(is_safe).take(most).collect()
        };
        Some(Self {
            name: format!("{}_{}", safe(&record.node, 160), safe(&record.id, 64)),
            text: trim(record.to_json(stage))?,
        })
    }
}

/// The keys to set in one ConfigMap, and with no value those to remove.
pub type Patch = BTreeMap<String, Option<String>>;

/// What the ConfigMaps hold, without the records themselves.
///
/// A key begins with the time at which the controller stored it, so the first key is the oldest,
/// whatever times a notice claims.
#[derive(Debug, Default)]
pub struct Index {
    /// The size and the ConfigMaps of each key. A write that failed halfway can leave a key in two.
    keys: BTreeMap<(String, usize), usize>,
    used: [usize; SHARDS],
    patches: BTreeMap<usize, Patch>,
}

impl Index {
    /// Notes a key that was read from a ConfigMap.
    pub fn add(&mut self, shard: usize, key: String, value_bytes: usize) {
        let bytes = key.len() + value_bytes;
        self.used[shard] += bytes;
        self.keys.insert((key, shard), bytes);
    }

    /// The patches, by ConfigMap, that store these records and keep the history within its bounds.
    /// A later record of a notice replaces the earlier one.
    pub fn store(
        &mut self,
        records: &[Stored],
        now: Timestamp,
        bounds: History,
    ) -> BTreeMap<usize, Patch> {
        let now_ms = now.as_millisecond().max(0) as u128;
        for (order, record) in records.iter().enumerate() {
            let is_same = |(key, _): &&(String, usize)| {
                key.split_once('_')
                    .is_some_and(|(_, name)| name == record.name)
            };
            let earlier: Vec<_> = self.keys.keys().filter(is_same).cloned().collect();
            earlier.iter().for_each(|place| self.remove(place));
            let newest = self
                .keys
                .last_key_value()
                .map_or(0, |((_, shard), _)| *shard);
            let new_key = || format!("{now_ms:013}.{order:04}_{}", record.name);
            let (key, shard) = earlier.into_iter().next().unwrap_or((new_key(), newest));
            let shard = self.make_room(key.len() + record.text.len(), shard);
            self.add(shard, key.clone(), record.text.len());
            let patch = self.patches.entry(shard).or_default();
            patch.insert(key, Some(record.text.clone()));
        }
        let expired = format!("{:013}", now_ms.saturating_sub(bounds.max_age.as_millis()));
        while let Some(oldest) = self.oldest()
            && (self.keys.len() > bounds.keep || oldest.0 < expired)
        {
            self.remove(&oldest);
        }
        std::mem::take(&mut self.patches)
    }

    /// Stays with the preferred ConfigMap while it has room, so that a burst rewrites few of them.
    fn make_room(&mut self, bytes: usize, preferred: usize) -> usize {
        loop {
            let emptiest = (0..SHARDS).min_by_key(|shard| self.used[*shard]);
            let mut choices = [preferred].into_iter().chain(emptiest);
            let open = choices.find(|shard| self.used[*shard] + bytes <= SHARD_BYTES);
            match (open, self.oldest()) {
                (Some(shard), _) => return shard,
                (None, Some(oldest)) => self.remove(&oldest),
                (None, None) => return preferred,
            }
        }
    }

    fn oldest(&self) -> Option<(String, usize)> {
        self.keys.keys().next().cloned()
    }

    fn remove(&mut self, place: &(String, usize)) {
        let (key, shard) = place;
        self.used[*shard] -= self.keys.remove(place).unwrap_or(0);
        let patch = self.patches.entry(*shard).or_default();
        patch.insert(key.clone(), None);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::layout::RECORD_BYTES;
    use super::*;

    type Shards = [BTreeMap<String, String>; SHARDS];

    /// Stores the records as a new leader would, and returns how many ConfigMaps it wrote.
    fn store(shards: &mut Shards, records: &[Stored], second: i64, bounds: History) -> usize {
        let mut index = Index::default();
        for (shard, data) in shards.iter().enumerate() {
            data.iter()
                .for_each(|(k, v)| index.add(shard, k.clone(), v.len()));
        }
        let patches = index.store(records, Timestamp::from_second(second).unwrap(), bounds);
        for (shard, patch) in &patches {
            for (key, value) in patch.clone() {
                match value {
                    Some(value) => shards[*shard].insert(key, value),
                    None => shards[*shard].remove(&key),
                };
            }
        }
        patches.len()
    }

    fn record(number: usize, bytes: usize) -> Stored {
        Stored {
            name: format!("node_{number}"),
            text: "x".repeat(bytes),
        }
    }

    fn numbers(shards: &Shards) -> Vec<usize> {
        let keys = shards.iter().flat_map(BTreeMap::keys);
        let mut all: Vec<_> = keys
            .flat_map(|k| k.rsplit('_').next()?.parse().ok())
            .collect();
        all.sort();
        all
    }

    #[test]
    fn the_newest_records_are_kept_once_each_within_every_bound() {
        for seed in 0..10 {
            let mut random = fastrand::Rng::with_seed(seed);
            let bounds = History {
                keep: random.usize(50..600),
                ..History::default()
            };
            let (mut shards, mut next) = (Shards::default(), 0);
            for second in 0..50 {
                let again = random.usize(..=next.min(10));
                let first = next - again;
                next += random.usize(1..40);
                let sized = |number| record(number, random.usize(1..=RECORD_BYTES));
                let records: Vec<_> = (first..next).map(sized).collect();
                store(&mut shards, &records, second, bounds);

                let bytes = |shard: &BTreeMap<String, String>| -> usize {
                    shard.iter().map(|(k, v)| k.len() + v.len()).sum()
                };
                assert!(shards.iter().all(|shard| bytes(shard) <= SHARD_BYTES));
                let kept = numbers(&shards);
                assert_eq!(kept, Vec::from_iter(next - kept.len()..next), "seed {seed}");
                assert!((next.min(bounds.keep).min(200)..=bounds.keep).contains(&kept.len()));
            }
        }
    }

    #[test]
    fn records_expire_and_one_record_costs_one_write() {
        let bounds = History {
            keep: 10,
            max_age: Duration::from_secs(100),
        };
        let mut shards = Shards::default();
        assert_eq!(store(&mut shards, &[record(0, 10)], 1000, bounds), 1);
        assert_eq!(store(&mut shards, &[record(1, 10)], 1050, bounds), 1);
        assert_eq!(store(&mut shards, &[], 1100, bounds), 0);
        store(&mut shards, &[], 1101, bounds);
        assert_eq!(numbers(&shards), [1]);
        store(
            &mut shards,
            &[record(2, 10)],
            1102,
            History { keep: 0, ..bounds },
        );
        assert!(numbers(&shards).is_empty());
    }
}
