//! An account of one drain, real or foreseen, with nothing left out.

use std::time::Duration;

use crate::protocol::{ItemRecord, Notice, Outcome};

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub notice: Notice,
    /// From the start to the deadline, and to the deadline less the margin.
    pub given: Duration,
    pub usable: Duration,
    /// In the order of their phases.
    pub rows: Vec<Row>,
    pub left_alone: Vec<LeftAlone>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub record: ItemRecord,
    /// A command has none.
    pub own_grace: Option<Duration>,
    pub waits_for_ack: bool,
    pub has_volume: bool,
    /// When it is deleted if its eviction is refused, from the start.
    pub override_after: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct LeftAlone {
    pub name: String,
    pub reason: String,
}

impl Report {
    pub fn outcome(&self) -> Option<Outcome> {
        self.notice.progress.as_ref()?.outcome
    }
}
