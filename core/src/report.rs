//! An account of one drain, real or previewed, with nothing left out.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::protocol::{ItemRecord, Notice, Outcome, PodOffer};

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub notice: Notice,
    /// The time from the start of the drain to its deadline.
    pub given: Duration,
    /// The same, less the margin.
    pub usable: Duration,
    /// The pods, units and commands, in the order of their phases.
    pub rows: Vec<Row>,
    pub left_alone: Vec<LeftAlone>,
    pub annotation_problems: Vec<AnnotationProblem>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub record: ItemRecord,
    /// The item's own grace period. A command has none.
    pub own_grace: Option<Duration>,
    /// The time that the pod has shown that it needs after SIGTERM, if it has.
    pub needs: Option<Duration>,
    /// How long after the start the item began to stop, if it has.
    pub stopped_after: Option<Duration>,
    pub waits_for_ack: bool,
    pub has_volume: bool,
    /// How long after the start the pod is deleted, if its evictions are still refused.
    pub override_after: Option<Duration>,
    /// What the agent lets the controller do with the pod.
    pub offer: Option<PodOffer>,
    /// Why the agent allows no replacement before the pod's SIGTERM.
    pub not_offered: Option<&'static str>,
    /// How long after the start a wait for the pod's replacement would end, at the latest.
    pub held_until: Option<Duration>,
}

/// A `lastcall/*` annotation that the drain ignores.
#[derive(Clone, Debug, PartialEq)]
pub struct AnnotationProblem {
    /// The pod, as `namespace/name`.
    pub pod: String,
    pub problem: String,
}

/// A pod that the drain does not stop.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct LeftAlone {
    pub name: String,
    pub reason: String,
}

impl Report {
    /// The rows of the pods, by `namespace/name`.
    pub fn pod_rows(&self) -> BTreeMap<&str, &Row> {
        let pods = self.rows.iter().filter(|row| row.record.kind.is_pod());
        pods.map(|row| (row.record.name.as_str(), row)).collect()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.notice.progress.as_ref()?.outcome
    }
}
