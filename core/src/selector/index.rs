//! Finds the selectors that match a pod without trying every one.

use foldhash::HashMap;

use super::{Labels, Operator, Requirement, Selector};

/// A namespace, and a label that a pod must have. Selectors that demand no such label share `None`.
type Key<'a> = (&'a str, Option<(&'a str, &'a str)>);

pub struct SelectorIndex<'a, T> {
    buckets: HashMap<Key<'a>, Vec<(&'a Selector, &'a T)>>,
}

impl<'a, T> SelectorIndex<'a, T> {
    /// Takes each object with its namespace and its selector.
    pub fn new(all: impl Iterator<Item = (&'a str, &'a Selector, &'a T)>) -> Self {
        let mut buckets = HashMap::<Key, Vec<_>>::default();
        for (namespace, selector, object) in all {
            let keys_of = |wanted: &'a Requirement| -> Vec<Key> {
                let labels = wanted.values.iter().map(|value| (&*wanted.key, &**value));
                labels.map(|label| (namespace, Some(label))).collect()
            };
            // Many selectors share a label such as the release's name, so the rarest one is used.
            let crowd = |keys: &Vec<Key>| -> usize {
                let filled = keys.iter().filter_map(|key| buckets.get(key));
                filled.map(Vec::len).sum()
            };
            let demands = selector.0.iter().filter(|it| it.operator == Operator::In);
            let keys = demands.map(keys_of).min_by_key(crowd);
            let mut keys = keys.unwrap_or_else(|| vec![(namespace, None)]);
            keys.sort_unstable();
            keys.dedup();
            for key in keys {
                let bucket = buckets.entry(key).or_insert_with(|| Vec::with_capacity(1));
                bucket.push((selector, object));
            }
        }
        Self { buckets }
    }

    pub fn matching(&self, namespace: &'a str, labels: &'a Labels) -> Vec<&'a T> {
        let own = labels.iter().map(|(key, value)| Some((&**key, &**value)));
        let buckets = own
            .chain([None])
            .filter_map(|label| self.buckets.get(&(namespace, label)));
        let matching = buckets.flatten().filter(|(it, _)| it.matches(labels));
        matching.map(|(_, object)| *object).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_just_what_a_scan_finds() {
        let terms = ["a=1", "a in (1,2,1)", "a!=1", "b=2", "b", "!c", "c=1"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut some = |from: &[&'static str]| {
            let chosen = from.iter().copied().filter(|_| random.u8(..3) == 0);
            chosen.collect::<Vec<_>>()
        };
        let selectors: Vec<(usize, Selector)> = (0..200)
            .map(|n| (n, some(&terms).join(",").parse().unwrap()))
            .collect();
        let index = SelectorIndex::new(selectors.iter().map(|(n, it)| ("shop", it, n)));
        let pods: Vec<Labels> = (0..200)
            .map(|_| some(&["a1", "a2", "b1", "b2", "c1"]))
            .map(|all| all.iter().map(|l| (l[..1].into(), l[1..].into())).collect())
            .collect();
        for labels in &pods {
            let mut found = index.matching("shop", labels);
            found.sort();
            let scanned = selectors.iter().filter(|(_, it)| it.matches(labels));
            assert_eq!(found, Vec::from_iter(scanned.map(|(n, _)| n)));
            assert!(index.matching("other", labels).is_empty());
        }
    }
}
