//! Reads stored records, including those of a later release.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::protocol::{Ending, Fence, ItemRecord, Source};
use crate::record::Impact;

const VERSION: u64 = 1;

/// The fields of a record that `lastcall history` shows. Names stay text, so new ones read well.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub node: String,
    pub id: String,
    pub pool: Option<String>,
    pub source: Source,
    pub reason: String,
    pub started: Option<Timestamp>,
    pub deadline: Timestamp,
    pub notice_ms: Option<u64>,
    pub ack: Option<Acked>,
    pub outcome: Option<String>,
    pub cutoff: Option<String>,
    pub finished_ms: Option<u64>,
    #[serde(default)]
    pub problems: Vec<String>,
    #[serde(default)]
    pub items: Vec<ItemRecord>,
    #[serde(default)]
    pub omitted: usize,
    pub fence: Option<Fence>,
    pub impact: Option<Impact>,
    /// The record as it was stored, with every field.
    #[serde(skip)]
    pub whole: Value,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Acked {
    pub result: String,
    pub latency_ms: Option<u64>,
}

/// The records among these values, oldest first, and how many values were none.
pub fn read_all<'a>(values: impl Iterator<Item = &'a str>) -> (Vec<Entry>, usize) {
    let mut unreadable = 0;
    let mut entries = BTreeMap::<_, Entry>::new();
    for text in values {
        let Some(entry) = Entry::parse(text) else {
            unreadable += 1;
            continue;
        };
        let key = (entry.time(), entry.node.clone(), entry.id.clone());
        if entries.get(&key).is_none_or(|other| other.impact.is_none()) {
            entries.insert(key, entry);
        }
    }
    (entries.into_values().collect(), unreadable)
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        let whole: Value = serde_json::from_str(text).ok()?;
        let entry = Self::deserialize(&whole).ok()?;
        (whole["v"] == VERSION).then_some(Self { whole, ..entry })
    }

    pub fn time(&self) -> Timestamp {
        self.started.unwrap_or(self.deadline)
    }

    pub fn killed(&self) -> impl Iterator<Item = &ItemRecord> {
        (self.items.iter()).filter(|item| item.ending == Some(Ending::Killed))
    }

    /// Whether a Service went dark, a workload stayed short or a pod was killed, if that is known.
    pub fn was_noticed(&self) -> Option<bool> {
        let impact = self.impact.as_ref();
        if self.killed().next().is_some() || impact.is_some_and(|it| !it.is_harmless()) {
            return Some(true);
        }
        impact.filter(|impact| !impact.partial).map(|_| false)
    }

    /// Drops what is not in the namespace, and returns whether anything is left.
    pub fn keep_namespace(&mut self, namespace: &str) -> bool {
        let is_in = |name: &str| name.split_once('/').is_some_and(|(of, _)| of == namespace);
        for path in ["/items", "/impact/services", "/impact/workloads"] {
            if let Some(Value::Array(list)) = self.whole.pointer_mut(path) {
                list.retain(|element| element["name"].as_str().is_some_and(is_in));
            }
        }
        if let Some(Value::Array(pods)) = self.whole.pointer_mut("/fence/pods") {
            pods.retain(|pod| pod["namespace"] == namespace);
        }
        if let Some(fence) = &mut self.fence {
            fence.pods.retain(|pod| pod.namespace == namespace);
        }
        self.items.retain(|item| is_in(&item.name));
        let Some(impact) = &mut self.impact else {
            return !self.items.is_empty();
        };
        impact.services.retain(|service| is_in(&service.name));
        impact.workloads.retain(|workload| is_in(&workload.name));
        self.items.len() + impact.services.len() + impact.workloads.len() > 0
    }
}
