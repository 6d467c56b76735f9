//! The fields of a Node that decisions need.

use super::DRAINING;
use super::coming_events::ComingEvents;
use super::fence::{Fence, KnownVm};
use super::holds::Holds;
use super::notice::{Ack, Added, Notice};
use super::taint::Taint;
use super::turn::Turn;
use crate::selector::Labels;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    pub deleting: bool,
    pub ready: bool,
    /// A condition passes on the cloud's advisory that this VM is at risk.
    pub at_risk: bool,
    /// The name of the node pool, where a well-known label gives it.
    pub pool: Option<String>,
    pub provider_id: Option<String>,
    /// The node is known to be outside the one cloud whose load balancers lastcall can write to.
    pub is_on_another_cloud: bool,
    /// The kernel's boot id and the firmware's UUID, as the kubelet last reported them.
    pub boot_id: String,
    pub system_uuid: String,
    /// The `InternalIP` addresses.
    pub addresses: Vec<std::net::IpAddr>,
    pub volumes_in_use: Vec<String>,
    pub notice: Stored<Notice>,
    pub ack: Stored<Ack>,
    pub holds: Stored<Holds>,
    pub vm: Stored<KnownVm>,
    pub fence: Stored<Fence>,
    pub events: Stored<ComingEvents>,
    pub turn: Stored<Turn>,
    pub own_marks: OwnMarks,
    /// Only the standard conditions about maintenance and drains.
    pub conditions: Vec<NodeCondition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCondition {
    pub kind: String,
    pub is_true: bool,
    pub reason: String,
    pub message: String,
}

/// The marks that the API server's `managedFields` attribute to lastcall alone. They say what to
/// remove when there is no notice to say it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnMarks {
    pub labels: Labels,
    pub cordon: bool,
}

impl Node {
    /// Whether a notice or the draining label says that this node should get no new traffic.
    pub fn is_marked(&self) -> bool {
        self.notice.get().is_some() || self.labels.contains_key(DRAINING)
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// The `NoSchedule` taint with the draining key, whoever added it.
    pub(super) fn draining_taint(&self) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.is_draining())
    }

    pub(super) fn other_taints(&self) -> Vec<Taint> {
        let others = self.taints.iter().filter(|taint| !taint.is_draining());
        others.cloned().collect()
    }

    /// What lastcall has added to this Node.
    pub(super) fn added(&self) -> Added {
        let mut labels = self.own_marks.labels.clone();
        match &self.notice {
            Stored::Valid(notice) => return notice.added.clone(),
            // The draining label beside a notice is lastcall's, even if the notice is garbled.
            Stored::Unreadable(_) => {
                let label = self.labels.get(DRAINING).cloned();
                labels.extend(label.map(|value| (DRAINING.into(), value)));
            }
            Stored::Absent => {}
        }
        labels.retain(|key, value| self.labels.get(key) == Some(value));
        // The taints are one list with one manager, so lastcall's is known by its label's value.
        let taint_value = self.draining_taint().map(|taint| &taint.value);
        Added {
            cordon: self.own_marks.cordon && self.unschedulable,
            taint: taint_value.is_some() && taint_value == labels.get(DRAINING),
            labels,
            ..Added::default()
        }
    }

    /// A copy with only what says which state of which object this is.
    pub fn version(&self) -> Self {
        Self {
            uid: self.uid.clone(),
            resource_version: self.resource_version.clone(),
            ..Self::default()
        }
    }

    /// Whether `self` is known to be an earlier state of the object than `other`. A watch and the
    /// reply to a write race, so the last to arrive need not be the latest.
    pub fn is_older_than(&self, other: &Self) -> bool {
        let version = |node: &Self| node.resource_version.parse::<u64>().ok();
        self.uid == other.uid
            && version(self)
                .zip(version(other))
                .is_some_and(|(a, b)| a < b)
    }
}

/// An annotation, which anyone may have filled with anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stored<T> {
    #[default]
    Absent,
    Valid(Box<T>),
    /// The annotation cannot be parsed, for this reason.
    Unreadable(String),
}

impl<T> Stored<T> {
    pub fn read(text: Option<&str>, parse: fn(&str) -> Result<T, String>) -> Self {
        match text.map(parse) {
            None => Self::Absent,
            Some(Ok(value)) => Self::Valid(Box::new(value)),
            Some(Err(reason)) => Self::Unreadable(reason),
        }
    }

    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Valid(value) => Some(value),
            _ => None,
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }
}

impl<T> From<Option<T>> for Stored<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, |value| Self::Valid(Box::new(value)))
    }
}
