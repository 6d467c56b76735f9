//! One guarded write to a Node.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::coming_events::ComingEvents;
use super::fence::{Fence, KnownVm};
use super::holds::Holds;
use super::node::Node;
use super::notice::{Ack, Notice};
use super::taint::Taint;
use super::turn::Turn;
use super::{ACK, EVENTS, FENCE, HOLDS, NOTICE, TURN, VM};

/// One change to a Node, valid only for the state that it was worked out from.
/// `None` leaves a field alone, and `Some(None)` removes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, Option<String>>,
    pub unschedulable: Option<bool>,
    pub taints: Option<Vec<Taint>>,
    pub notice: Option<Option<Notice>>,
    pub ack: Option<Option<Ack>>,
    pub holds: Option<Option<Holds>>,
    pub vm: Option<Option<KnownVm>>,
    pub fence: Option<Option<Fence>>,
    pub events: Option<Option<ComingEvents>>,
    pub turn: Option<Option<Turn>>,
}

impl Edit {
    /// An edit of `node` that changes nothing yet.
    pub fn of(node: &Node) -> Self {
        Self {
            uid: node.uid.clone(),
            resource_version: node.resource_version.clone(),
            ..Self::default()
        }
    }

    /// Whether the edit touches more than the annotations.
    pub fn changes_marks(&self) -> bool {
        !self.labels.is_empty() || self.unschedulable.is_some() || self.taints.is_some()
    }

    /// The rest of an edit that changes labels or taints, for when admission refuses those. A fence has
    /// no such rest, since its record is what says whose the taint is.
    pub fn without_labels(&self) -> Option<Self> {
        if (self.labels.is_empty() && self.taints.is_none()) || self.fence.is_some() {
            return None;
        }
        let mut rest = Self {
            labels: BTreeMap::new(),
            taints: None,
            ..self.clone()
        };
        if let Some(Some(notice)) = &mut rest.notice {
            let added = &mut notice.added;
            added.labels.retain(|key, _| !self.labels.contains_key(key));
            added.taint &= self.taints.is_none();
        }
        rest.unless_empty()
    }

    pub(super) fn unless_empty(self) -> Option<Self> {
        (self.changes_marks() || self.notice.is_some() || self.ack.is_some()).then_some(self)
    }

    /// The edit as a JSON merge patch. Only the `resourceVersion` guard keeps it from erasing a taint that
    /// someone else has just added.
    pub fn to_patch(&self) -> Value {
        let mut patch = json!({"metadata": {"resourceVersion": self.resource_version}});
        if !self.labels.is_empty() {
            patch["metadata"]["labels"] = json!(self.labels);
        }
        if let Some(notice) = &self.notice {
            patch["metadata"]["annotations"][NOTICE] = annotation(notice.as_ref());
        }
        if let Some(ack) = &self.ack {
            patch["metadata"]["annotations"][ACK] = annotation(ack.as_ref());
        }
        if let Some(events) = &self.events {
            patch["metadata"]["annotations"][EVENTS] = annotation(events.as_ref());
        }
        if let Some(turn) = &self.turn {
            patch["metadata"]["annotations"][TURN] = annotation(turn.as_ref());
        }
        if let Some(holds) = &self.holds {
            patch["metadata"]["annotations"][HOLDS] = annotation(holds.as_ref());
        }
        if let Some(vm) = &self.vm {
            patch["metadata"]["annotations"][VM] = annotation(vm.as_ref());
        }
        if let Some(fence) = &self.fence {
            patch["metadata"]["annotations"][FENCE] = annotation(fence.as_ref());
        }
        if let Some(unschedulable) = self.unschedulable {
            patch["spec"]["unschedulable"] = json!(unschedulable.then_some(true));
        }
        if let Some(taints) = &self.taints {
            patch["spec"]["taints"] = json!(taints);
        }
        patch
    }

    /// Does to `node` what the patch would. The caller looks after `resource_version`.
    pub fn apply(&self, node: &mut Node) {
        for (key, value) in &self.labels {
            match value {
                Some(value) => {
                    node.labels.insert(key.clone(), value.clone());
                    node.own_marks.labels.insert(key.clone(), value.clone());
                }
                None => {
                    node.labels.remove(key);
                    node.own_marks.labels.remove(key);
                }
            }
        }
        if let Some(unschedulable) = self.unschedulable {
            node.unschedulable = unschedulable;
            node.own_marks.cordon = unschedulable;
        }
        if let Some(taints) = &self.taints {
            node.taints = taints.clone();
        }
        if let Some(vm) = &self.vm {
            node.vm = vm.clone().into();
        }
        if let Some(fence) = &self.fence {
            node.fence = fence.clone().into();
        }
        if let Some(notice) = &self.notice {
            node.notice = notice.clone().into();
        }
        if let Some(ack) = &self.ack {
            node.ack = ack.clone().into();
        }
        if let Some(holds) = &self.holds {
            node.holds = holds.clone().into();
        }
        if let Some(events) = &self.events {
            node.events = events.clone().into();
        }
        if let Some(turn) = &self.turn {
            node.turn = turn.clone().into();
        }
    }
}

fn annotation(value: Option<&impl serde::Serialize>) -> Value {
    json!(value.and_then(|value| serde_json::to_string(value).ok()))
}
