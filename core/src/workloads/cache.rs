//! The objects that the open queries have delivered.

use std::collections::{BTreeMap, BTreeSet};

use super::budget::Budget;
use super::pod::WorkloadPod;
use super::query::{Change, Failure, Key, Object, Query};
use super::quota::Quota;
use super::workload::{Workload, WorkloadId, WorkloadKind};
use crate::name::Name;

/// Something that has to be read from the API server first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known<T> {
    NotYet,
    /// The controller lacks the right to read it.
    Forbidden,
    Yes(T),
}

impl<T> Known<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Known<U> {
        match self {
            Self::NotYet => Known::NotYet,
            Self::Forbidden => Known::Forbidden,
            Self::Yes(value) => Known::Yes(change(value)),
        }
    }

    pub fn as_ref(&self) -> Known<&T> {
        match self {
            Self::NotYet => Known::NotYet,
            Self::Forbidden => Known::Forbidden,
            Self::Yes(value) => Known::Yes(value),
        }
    }

    pub fn ok(self) -> Option<T> {
        match self {
            Self::Yes(value) => Some(value),
            Self::NotYet | Self::Forbidden => None,
        }
    }

    pub fn is_awaited(&self) -> bool {
        matches!(self, Self::NotYet)
    }
}

/// The objects of one query, in the order of their keys. A map would hold each key a second time.
struct Objects(Vec<Object>);

impl Objects {
    fn new(mut all: Vec<Object>) -> Self {
        all.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
        all.dedup_by(|a, b| a.key() == b.key());
        all.shrink_to_fit();
        Self(all)
    }

    fn place(&self, key: Key) -> Result<usize, usize> {
        self.0.binary_search_by(|object| object.key().cmp(&key))
    }

    fn get(&self, key: Key) -> Option<&Object> {
        self.place(key).ok().map(|place| &self.0[place])
    }

    fn store(&mut self, object: Object) {
        match self.place(object.key()) {
            Ok(place) => match (&object, &self.0[place]) {
                (Object::Pod(new), Object::Pod(old)) if new.is_older_than(old) => {}
                _ => self.0[place] = object,
            },
            Err(place) => {
                // A list that doubled for its first new pod would mostly hold nothing.
                if self.0.len() == self.0.capacity() {
                    self.0.reserve_exact(self.0.len() / 8 + 1);
                }
                self.0.insert(place, object);
            }
        }
    }

    fn remove(&mut self, key: Key) {
        if let Ok(place) = self.place(key) {
            self.0.remove(place);
        }
    }
}

#[derive(Default)]
pub struct Cache {
    results: BTreeMap<Query, Known<Objects>>,
}

impl Cache {
    /// Opens the queries that are new and closes the others. It returns whether anything changed.
    pub fn keep_open(&mut self, wanted: &BTreeSet<Query>) -> bool {
        let is_same = self.results.keys().eq(wanted);
        self.results.retain(|query, _| wanted.contains(query));
        for query in wanted.iter().filter(|_| !is_same) {
            self.results.entry(query.clone()).or_insert(Known::NotYet);
        }
        !is_same
    }

    /// After a failed watch, what was known is kept: it is the best guess until the next list.
    pub fn apply(&mut self, query: &Query, change: Change<Object>) {
        let Some(result) = self.results.get_mut(query) else {
            return;
        };
        match (change, &mut *result) {
            (Change::Listed(all), _) => *result = Known::Yes(Objects::new(all)),
            (Change::Applied(object), Known::Yes(objects)) => objects.store(object),
            (Change::Deleted(object), Known::Yes(objects)) => objects.remove(object.key()),
            (Change::Failed(Failure::Forbidden(_)), Known::NotYet) => *result = Known::Forbidden,
            _ => {}
        }
    }

    /// Takes the reply to a write, which may come before the watch reports the same change.
    pub fn update_pod(&mut self, pod: WorkloadPod) {
        let query = Query::PodsOnNode(pod.node.clone());
        if let Some(Known::Yes(objects)) = self.results.get_mut(&query)
            && objects.get(Key::uid(&pod.uid)).is_some()
        {
            objects.store(Object::Pod(pod));
        }
    }

    fn objects(&self, query: &Query) -> Known<&Objects> {
        match self.results.get(query) {
            Some(Known::Yes(objects)) => Known::Yes(objects),
            Some(Known::Forbidden) => Known::Forbidden,
            Some(Known::NotYet) | None => Known::NotYet,
        }
    }

    fn all<'a, T>(
        &'a self,
        query: &Query,
        of_kind: fn(&'a Object) -> Option<&'a T>,
    ) -> Known<Vec<&'a T>> {
        let objects = self.objects(query);
        objects.map(|objects| objects.0.iter().filter_map(of_kind).collect())
    }

    pub fn is_listed(&self, query: &Query) -> bool {
        self.objects(query).ok().is_some()
    }

    pub fn pods(&self, query: &Query) -> Known<Vec<&WorkloadPod>> {
        self.all(query, |object| match object {
            Object::Pod(pod) => Some(pod),
            _ => None,
        })
    }

    pub fn budgets(&self, namespace: &Name) -> Known<Vec<&Budget>> {
        self.all(&Query::Budgets(namespace.clone()), |object| match object {
            Object::Budget(budget) => Some(&**budget),
            _ => None,
        })
    }

    pub fn quotas(&self, namespace: &Name) -> Known<Vec<&Quota>> {
        self.all(&Query::Quotas(namespace.clone()), |object| match object {
            Object::Quota(quota) => Some(&**quota),
            _ => None,
        })
    }

    pub fn workload(&self, id: &WorkloadId) -> Known<Option<&Workload>> {
        let objects = self.objects(&Self::query_for(id));
        objects.map(|objects| match objects.get(Key::name(&id.name)) {
            Some(Object::Workload(workload)) => Some(&**workload),
            _ => None,
        })
    }

    /// The query that delivers this workload.
    pub fn query_for(id: &WorkloadId) -> Query {
        match id.kind {
            WorkloadKind::Deployment => Query::Deployments(id.namespace.clone()),
            WorkloadKind::StatefulSet => Query::StatefulSets(id.namespace.clone()),
        }
    }
}
