//! What marking a Node adds: the notice, the draining label, the cordon, and optionally a taint.

use super::DRAINING;
use super::edit::Edit;
use super::node::Node;
use super::notice::Notice;
use super::taint::Taint;
use crate::selector::Labels;

/// What to put on a Node besides the notice and the draining label.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    pub cordon: bool,
    pub taint: bool,
    pub extra_labels: Labels,
    /// Add no label and no taint at all, for a cluster whose admission refuses them.
    pub no_labels: bool,
}

/// The edit that leaves `notice` and `marks` on `node`, if they are not there already.
///
/// The edit fills in the label, cordon and taint of `notice.added`. A mark that someone else made is not
/// recorded, and one that the replaced notice recorded is taken over.
pub fn mark(node: &Node, mut notice: Notice, marks: &Marks) -> Option<Edit> {
    let mut edit = Edit::of(node);
    let mut added = node.added();
    let reason = notice.reason.as_str().to_owned();

    let draining = (&DRAINING.to_owned(), &reason);
    for (key, value) in marks.extra_labels.iter().chain([draining]) {
        let current = node.labels.get(key);
        let free = current.is_none() || current == added.labels.get(key);
        if free && current != Some(value) && !marks.no_labels {
            edit.labels.insert(key.clone(), Some(value.clone()));
            added.labels.insert(key.clone(), value.clone());
        }
    }
    if marks.cordon && !node.unschedulable {
        edit.unschedulable = Some(true);
        added.cordon = true;
    }
    let present = node.draining_taint();
    // Without a notice, lastcall's taint is known by its label's value, so the two change together.
    let follows_label = added.taint && present.is_some() && edit.labels.contains_key(DRAINING);
    if (marks.taint || follows_label)
        && !marks.no_labels
        && present.is_none_or(|taint| added.taint && taint.value != reason)
    {
        let mut taints = node.other_taints();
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
