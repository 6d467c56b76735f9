//! The writes that mark a Node and restore it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{ACK, Ack, Added, DRAINING, NOTICE, Node, Notice, Stored, Taint};
use crate::selector::Labels;

/// Taints by which other tools say that they are draining a node. Its cordon is then theirs too.
pub const OTHER_DRAINERS_TAINTS: [&str; 6] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "remediator.kubernetes.azure.com/unschedulable",
    "weave.works/kured-node-reboot",
    "node.kubernetes.io/out-of-service",
];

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

    /// Whether it touches more than the annotations.
    pub fn changes_marks(&self) -> bool {
        !self.labels.is_empty() || self.unschedulable.is_some() || self.taints.is_some()
    }

    fn unless_empty(self) -> Option<Self> {
        (self.changes_marks() || self.notice.is_some() || self.ack.is_some()).then_some(self)
    }

    /// As a JSON merge patch. Only the `resourceVersion` guard keeps it from erasing a taint that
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
                Some(value) => node.labels.insert(key.clone(), value.clone()),
                None => node.labels.remove(key),
            };
        }
        node.unschedulable = self.unschedulable.unwrap_or(node.unschedulable);
        if let Some(taints) = &self.taints {
            node.taints = taints.clone();
        }
        if let Some(notice) = &self.notice {
            node.notice = notice.clone().into();
        }
        if let Some(ack) = &self.ack {
            node.ack = ack.clone().into();
        }
    }
}

fn annotation(value: Option<&impl serde::Serialize>) -> Value {
    json!(value.and_then(|value| serde_json::to_string(value).ok()))
}

/// What to put on a Node besides the notice and the draining label.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    pub cordon: bool,
    pub taint: bool,
    pub extra_labels: Labels,
}

/// The edit that leaves `notice` and `marks` on `node`, if they are not there already.
///
/// It fills in the label, cordon and taint of `notice.added`. A mark that someone else made is not
/// recorded, and one that the replaced notice recorded is taken over.
pub fn mark(node: &Node, mut notice: Notice, marks: &Marks) -> Option<Edit> {
    let mut edit = Edit::of(node);
    let mut added = added_to(node);
    let reason = notice.reason.as_str().to_owned();

    let draining = (&DRAINING.to_owned(), &reason);
    for (key, value) in marks.extra_labels.iter().chain([draining]) {
        let current = node.labels.get(key);
        let free = current.is_none() || current == added.labels.get(key);
        if free && current != Some(value) {
            edit.labels.insert(key.clone(), Some(value.clone()));
            added.labels.insert(key.clone(), value.clone());
        }
    }
    if marks.cordon && !node.unschedulable {
        edit.unschedulable = Some(true);
        added.cordon = true;
    }
    let present = node.taints.iter().find(|taint| is_our_kind(taint));
    if marks.taint && present.is_none_or(|taint| added.taint && taint.value != reason) {
        let mut taints = without_our_taint(node);
        taints.push(Taint {
            key: DRAINING.into(),
            value: reason,
            effect: "NoSchedule".into(),
            ..Taint::default()
        });
        edit.taints = Some(taints);
        added.taint = true;
    }

    added.tasks = std::mem::take(&mut notice.added.tasks);
    notice.added = added;
    if node.notice.get() != Some(&notice) {
        edit.notice = Some(Some(notice));
    }
    edit.unless_empty()
}

/// The edit that removes the notice and exactly what it added, if there is one.
/// The ack is left for the controller to clear.
pub fn restore(node: &Node) -> Option<Edit> {
    if node.notice.is_absent() {
        return None;
    }
    let added = added_to(node);
    let mut edit = Edit::of(node);
    edit.notice = Some(None);
    for (key, value) in &added.labels {
        // A node can write its own notice, so the list must not reach labels that it may not touch.
        let reserved = key.contains("node-restriction.kubernetes.io/");
        if node.labels.get(key) == Some(value) && !reserved {
            edit.labels.insert(key.clone(), None);
        }
    }
    let wanted_by_others =
        node.deleting || OTHER_DRAINERS_TAINTS.iter().any(|key| node.has_taint(key));
    if added.cordon && node.unschedulable && !wanted_by_others {
        edit.unschedulable = Some(false);
    }
    if added.taint && node.taints.iter().any(is_our_kind) {
        edit.taints = Some(without_our_taint(node));
    }
    Some(edit)
}

fn added_to(node: &Node) -> Added {
    match &node.notice {
        Stored::Absent => Added::default(),
        Stored::Valid(notice) => notice.added.clone(),
        // The label beside a notice is lastcall's. Whose the cordon is cannot be known.
        Stored::Unreadable(_) => Added {
            labels: (node.labels.get_key_value(DRAINING).into_iter())
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            ..Added::default()
        },
    }
}

fn is_our_kind(taint: &Taint) -> bool {
    taint.key == DRAINING && taint.effect == "NoSchedule"
}

fn without_our_taint(node: &Node) -> Vec<Taint> {
    let others = node.taints.iter().filter(|taint| !is_our_kind(taint));
    others.cloned().collect()
}
