//! The labels of a Kubernetes object.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A key and its value.
pub type Label = Arc<(String, String)>;

/// A map from key to value, whose parts can be shared: replicas have the same labels, and the Nodes
/// of a pool differ in only a few. A change copies the pointers, so it suits labels that seldom change.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels(Arc<[Label]>);

impl Labels {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, key: &str) -> Option<&String> {
        let place = self.0.binary_search_by(|label| label.0.as_str().cmp(key));
        place.ok().map(|place| &self.0[place].1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// The labels in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().map(|label| (&label.0, &label.1))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.iter().map(|(key, _)| key)
    }

    pub fn insert(&mut self, key: String, value: String) {
        self.extend([(key, value)]);
    }

    pub fn remove(&mut self, key: &str) {
        self.retain(|other, _| other != key);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&String, &String) -> bool) {
        let kept = self.0.iter().filter(|label| keep(&label.0, &label.1));
        self.0 = kept.cloned().collect();
    }

    /// Swaps the storage for an equal one that other objects use. `whole` gives the shared copy of
    /// all the labels together, and calls its second argument to make one if there is none yet.
    pub fn share(
        &mut self,
        whole: impl FnOnce(&[Label], &dyn Fn() -> Arc<[Label]>) -> Arc<[Label]>,
        each: impl Fn(&Label) -> Label,
    ) {
        self.0 = whole(&self.0, &|| self.0.iter().map(&each).collect());
    }

    /// Labels with the same address are equal. It is a cheap key for grouping a workload's pods.
    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }
}

impl Extend<(String, String)> for Labels {
    /// The last value of a key counts.
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, more: I) {
        let mut all = self.0.to_vec();
        all.extend(more.into_iter().map(Arc::new));
        all.reverse();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all.dedup_by(|a, b| a.0 == b.0);
        self.0 = all.into();
    }
}

impl FromIterator<(String, String)> for Labels {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(all: I) -> Self {
        let mut labels = Self::new();
        labels.extend(all);
        labels
    }
}

impl<const N: usize> From<[(String, String); N]> for Labels {
    fn from(all: [(String, String); N]) -> Self {
        Self::from_iter(all)
    }
}

impl IntoIterator for Labels {
    type Item = (String, String);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        let all = self.0.iter().map(|label| (**label).clone());
        Vec::from_iter(all).into_iter()
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let sorted = BTreeMap::<String, String>::deserialize(deserializer)?;
        Ok(Self(sorted.into_iter().map(Arc::new).collect()))
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::*;

    /// A notice stores the hash of a bare pod's labels, and earlier releases hashed a `BTreeMap`.
    #[test]
    fn labels_change_and_hash_as_a_btree_map_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut labels, mut map) = (Labels::new(), BTreeMap::new());
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        for _ in 0..500 {
            let mut pair = || (random.u8(..8).to_string(), random.u8(..3).to_string());
            let (added, (removed, _)) = ([pair(), pair()], pair());
            labels.extend(added.clone());
            map.extend(added);
            labels.remove(&removed);
            map.remove(&removed);
            assert!(labels.iter().eq(&map));
            assert_eq!(labels.get("3"), map.get("3"));
            assert_eq!(hasher.hash_one(&labels), hasher.hash_one(&map));
        }
    }
}
