//! The part of a notice that says how the drain is going, and how it went.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::wait::Wait;

/// Times here are milliseconds from the start of the drain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The latest phase to have started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ack: Option<AckResult>,
    /// When the agent saw the ack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ack_ms: Option<u64>,
    /// The outcome is absent until the drain is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_ms: Option<u64>,
    /// Why the outcome is unclean.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<ItemRecord>,
    /// How many items were left out to keep the annotation small. Clean ones go first.
    pub omitted: usize,
    /// The workloads whose pods came back, or would have, and that are not stopped again. Each is
    /// given by its controller's UID, if it has one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stopped_once: Vec<String>,
}

impl Progress {
    /// All of a Node's annotations share 256 KiB, and every Node watcher receives each write.
    const MAX_ITEM_BYTES: usize = 32 * 1024;

    /// Drops the least telling items until the rest fit in an annotation.
    pub fn bounded(mut self) -> Self {
        // This spares most drains the count below. JSON takes at most six bytes for each byte of text.
        let text =
            |i: &ItemRecord| i.name.len() + i.phase.len() + i.note.as_deref().map_or(0, str::len);
        if self.items.iter().map(|i| 200 + 6 * text(i)).sum::<usize>() <= Self::MAX_ITEM_BYTES {
            return self;
        }
        let mut by_interest: Vec<_> = self.items.iter().enumerate().collect();
        by_interest.sort_by_key(|(_, item)| item.is_routine());
        let mut keep = vec![false; self.items.len()];
        let mut bytes = 0;
        for (index, item) in by_interest {
            bytes += serde_json::to_string(item).map_or(0, |json| json.len() + 1);
            keep[index] = bytes <= Self::MAX_ITEM_BYTES;
        }
        self.omitted += keep.iter().filter(|kept| !**kept).count();
        let mut keep = keep.into_iter();
        self.items.retain(|_| keep.next().unwrap_or(false));
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Clean,
    /// The notice went away before the drain was over.
    Cancelled,
    #[serde(other)]
    Unclean,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// What the controller did about the node's load balancers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum AckResult {
    Down,
    Skipped,
    Failed,
    /// A later release wrote a value that this one does not know.
    #[serde(other)]
    Unknown,
}

impl AckResult {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// One pod, unit or command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ItemRecord {
    #[serde(skip_serializing_if = "ItemKind::is_pod")]
    pub kind: ItemKind,
    /// A pod's name is `namespace/name`.
    pub name: String,
    pub phase: String,
    /// What the item is held for at present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked_ms: Option<u64>,
    /// The grace period that the item was given, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace: Option<u64>,
    /// This is absent until the item has begun to stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<StoppedBy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_ms: Option<u64>,
    /// This is absent until the item has ended. A pod whose grace period had run out at the verdict is
    /// `killed`, with no `ended_ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// The last refusal or error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl ItemRecord {
    fn is_routine(&self) -> bool {
        self.ending == Some(Ending::Clean) && self.by == Some(StoppedBy::Request)
    }

    /// What was seen, in a few words.
    pub fn verdict(&self) -> String {
        let ending = match (self.ending, self.by) {
            (Some(ending), _) => ending.as_str(),
            (None, Some(_)) => "still stopping",
            (None, None) => "not stopped",
        };
        match self.by {
            Some(StoppedBy::Override) => format!("{ending}, budget overridden"),
            Some(StoppedBy::Fallback) => format!("{ending}, deleted as its eviction failed"),
            Some(StoppedBy::Another) => format!("{ending}, stopped by another"),
            _ => ending.to_owned(),
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum ItemKind {
    #[default]
    Pod,
    Unit,
    Command,
    /// A later release wrote a value that this one does not know.
    #[serde(other)]
    Unknown,
}

impl ItemKind {
    pub fn is_pod(&self) -> bool {
        *self == Self::Pod
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// What made an item stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum StoppedBy {
    /// lastcall's eviction, stop job or command.
    Request,
    /// lastcall's delete, after evictions were refused.
    Override,
    /// lastcall's delete, after evictions met only errors or silence. Nothing refused them.
    Fallback,
    Another,
    #[serde(other)]
    Unknown,
}

impl StoppedBy {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// The exit status was 0, or the SIGTERM itself ended the process.
    Clean,
    /// The item ended with an error, and not for lack of time.
    Failed,
    Killed,
    /// The unit was not running. With a note, it could not be stopped.
    Idle,
    /// The item is gone, and no exit status was seen.
    #[serde(other)]
    Unknown,
}

impl Ending {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_keeps_what_went_wrong() {
        let item = |n, ending| ItemRecord {
            name: format!("namespace/pod-{n}"),
            by: Some(StoppedBy::Request),
            ending: Some(ending),
            ..ItemRecord::default()
        };
        let mut items: Vec<_> = (0..2000).map(|n| item(n, Ending::Clean)).collect();
        items.push(item(2000, Ending::Killed));
        let progress = Progress {
            items,
            ..Progress::default()
        }
        .bounded();
        assert!(serde_json::to_string(&progress).unwrap().len() < 33 * 1024);
        assert_eq!(progress.items.len() + progress.omitted, 2001);
        assert_eq!(progress.items.last().unwrap().ending, Some(Ending::Killed));
    }
}
