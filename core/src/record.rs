//! What is known about one notice. Its JSON form is a released format.

mod impact;
mod subject;

use jiff::Timestamp;
use serde::Serialize;

pub use self::impact::{Impact, ServiceImpact, WorkloadImpact};
pub(crate) use self::subject::{fence_after, notice_of};
use crate::protocol::{
    Ack, AckResult, Fence, ItemRecord, Notice, Outcome, Reason, Source, StoppedBy,
};

/// Each notice is reported at its start and at its end, and by a controller once more with its impact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Start,
    End,
    Impact,
}

/// Why a record ends although the agent reported no outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cutoff {
    NodeDeleted,
    NoticeRemoved,
    /// The deadline is long past.
    Silence,
    /// The VM is proven off.
    Fenced,
}

/// The report on one notice. docs/record.md describes the fields.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    pub id: String,
    pub source: Source,
    pub reason: Reason,
    pub started: Option<Timestamp>,
    pub deadline: Timestamp,
    /// The notice really given. Zero if the deadline had already passed.
    pub notice_ms: Option<u64>,
    pub ack: Option<AckRecord>,
    pub outcome: Option<Outcome>,
    pub cutoff: Option<Cutoff>,
    pub phase: Option<String>,
    pub finished_ms: Option<u64>,
    pub problems: Vec<String>,
    pub items: Vec<Item>,
    pub omitted: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impact: Option<Impact>,
}

/// The ack that answered the notice.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AckRecord {
    pub result: AckResult,
    pub message: Option<String>,
    pub latency_ms: Option<u64>,
}

/// A pod, unit or command, with a few words on how it ended.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Item {
    #[serde(flatten)]
    pub seen: ItemRecord,
    pub verdict: String,
}

impl Record {
    /// Builds the record from a Node's annotations. An ack that answers another notice is left out.
    pub fn from_notice(node: &str, notice: &Notice, ack: Option<&Ack>) -> Self {
        let progress = notice.progress.clone().unwrap_or_default();
        let since_start = |time: Timestamp| {
            let ms = time.duration_since(notice.started?).as_millis();
            Some(u64::try_from(ms).unwrap_or(0))
        };
        let ack = ack.filter(|ack| ack.id == notice.id);
        let result = ack.map(|ack| ack.result).or(progress.ack);
        // The agent's figure comes from one clock, but may be that of an earlier result.
        let timed_by_agent = progress.ack_ms.filter(|_| progress.ack == result);
        Self {
            node: node.into(),
            pool: None,
            id: notice.id.clone(),
            source: notice.source,
            reason: notice.reason,
            started: notice.started,
            deadline: notice.deadline,
            notice_ms: since_start(notice.deadline),
            ack: result.map(|result| AckRecord {
                result,
                message: ack.and_then(|ack| ack.message.clone()),
                latency_ms: timed_by_agent.or_else(|| since_start(ack?.time?)),
            }),
            outcome: progress.outcome,
            cutoff: None,
            phase: progress.phase,
            finished_ms: progress.finished_ms,
            problems: progress.problems,
            items: progress.items.into_iter().map(Item::from).collect(),
            omitted: progress.omitted,
            fence: None,
            impact: None,
        }
    }

    pub fn outcome_name(&self) -> &'static str {
        self.outcome.map_or("unknown", Outcome::as_str)
    }

    pub fn to_json(&self, stage: Stage) -> serde_json::Value {
        let mut json = serde_json::json!(self);
        json["v"] = 1.into();
        json["stage"] = serde_json::json!(stage);
        if stage != Stage::Start {
            json["outcome"] = self.outcome_name().into();
        }
        json
    }
}

impl From<ItemRecord> for Item {
    /// An item that nobody saw end may have ended in any way.
    fn from(seen: ItemRecord) -> Self {
        let verdict = match (seen.ending, seen.by) {
            (Some(_), _) => seen.verdict(),
            (None, Some(StoppedBy::Override)) => "unknown, budget overridden".into(),
            (None, Some(StoppedBy::Fallback)) => "unknown, deleted as its eviction failed".into(),
            (None, Some(StoppedBy::Another)) => "unknown, stopped by another".into(),
            (None, Some(_)) => "unknown, last seen stopping".into(),
            (None, None) => "unknown, not seen to be stopped".into(),
        };
        Self { seen, verdict }
    }
}
