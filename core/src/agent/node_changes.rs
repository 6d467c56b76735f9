//! How the agent reacts to each new state of its Node: its own notice, another's, or none.

use super::AgentState;
use super::options::Mode;
use crate::action::Observation;
use crate::protocol::{DRAINING, Node, Notice, Reason, Source, Stored};
use crate::time::Now;
use crate::warning::recall;

impl AgentState {
    /// The watch and the reply to a write race, so the last to arrive need not be the latest.
    pub(super) fn on_node(&mut self, now: Now, node: Node) {
        if !self.node().is_some_and(|known| node.is_older_than(known)) {
            self.set_node(now, Some(node));
        }
    }

    /// A reply can arrive after the news that its Node was deleted, or registered anew.
    pub(super) fn on_node_found(&mut self, now: Now, uid: &str, found: Option<Node>) {
        if self.node().is_some_and(|known| known.uid == uid) {
            match found {
                Some(node) => self.on_node(now, node),
                None => self.set_node(now, None),
            }
        }
    }

    pub(super) fn set_node(&mut self, now: Now, node: Option<Node>) {
        let before = self.seen.node.take();
        self.seen.node_gone = node.is_none();
        let Some(node) = node else { return };
        self.seen.node_seen = true;
        match &node.notice {
            Stored::Valid(notice) => self.on_notice(now, &node, notice),
            Stored::Absent => {
                let removed = before.as_ref().and_then(|before| before.notice.get());
                self.on_no_notice(&node, removed);
            }
            Stored::Unreadable(why) => {
                if before.is_none_or(|before| before.notice != node.notice) {
                    self.observations
                        .push(Observation::UnreadableNotice(why.clone()));
                }
            }
        }
        self.seen.node = Some(node);
    }

    fn on_notice(&mut self, now: Now, node: &Node, notice: &Notice) {
        if self
            .drain
            .as_ref()
            .is_some_and(|drain| drain.id == notice.id)
        {
            if self.marks.confirm(node) {
                self.observations.push(Observation::Marked);
            }
        } else if !self.is_last_drain(notice) && self.options.mode == Mode::Live {
            self.on_foreign_notice(now, notice);
        }
    }

    fn on_foreign_notice(&mut self, now: Now, notice: &Notice) {
        let same_boot = self.options.is_this_boot(notice);
        self.synthetic.on_foreign_notice(now, notice, same_boot);
        // The earlier agent's last write can land late, and name other events under the same id.
        let identity = Some((notice.id.clone(), notice.event_ids.clone()));
        if matches!(notice.source, Source::Imds | Source::Logind) && self.recalled != identity {
            if notice.reason == Reason::Rebalance && same_boot {
                self.advisory.recall(now, notice);
            }
            recall(&mut self.warnings, now, notice, same_boot);
            self.recalled = identity;
        }
    }

    /// Someone may have removed the notice, with `lastcall restore` or at the end of a rehearsal.
    /// `removed` is the notice that the Node had until now.
    fn on_no_notice(&mut self, node: &Node, removed: Option<&Notice>) {
        let was_removed = self.drain.is_some() && self.marks.was_confirmed_before(node);
        if was_removed || self.synthetic.source() == Some(Source::Rehearsal) {
            self.synthetic.end();
        }
        // The notice is simply written again while there is work to do, or if only the notice went.
        let keeps_marks = keeps_marks(node, removed);
        if was_removed && !keeps_marks && !self.has_work_to_finish() {
            self.advisory.end();
        }
        if was_removed
            && !self.is_draining()
            && !keeps_marks
            && let Some(removed) = removed
        {
            self.warnings.dismiss_events(&removed.event_ids);
        }
    }
}

/// Whether the label and the cordon have outlived the notice. Admission can refuse to add the label or
/// to remove it, so the label alone does not tell.
fn keeps_marks(node: &Node, removed: Option<&Notice>) -> bool {
    let label = node.labels.get(DRAINING);
    let has_label = label.is_some() && label == node.own_marks.labels.get(DRAINING);
    let has_lost_one = removed.is_some_and(|Notice { added, .. }| {
        (added.labels.contains_key(DRAINING) && !has_label) || (added.cordon && !node.unschedulable)
    });
    (has_label || (node.unschedulable && node.own_marks.cordon)) && !has_lost_one
}
