//! What the agent's loop can read of the state, for its HTTP port, its logs and its watches.

use std::sync::Arc;

use super::AgentState;
use crate::config::Settings;
use crate::drain::Drain;
use crate::pod::{Pod, PodState};
use crate::protocol::{Node, Notice, Reason, WaitReason};
use crate::report::Report;
use crate::time::Moment;

impl AgentState {
    pub fn node(&self) -> Option<&Node> {
        self.seen.node.as_ref()
    }

    /// The settings in force, which are those that the present drain began with.
    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    /// The notice of the present drain, whether or not it has reached the Node.
    pub fn notice(&self) -> Option<Notice> {
        let mut notice = self.drain.as_ref()?.with_items(self.outline()?, &self.seen);
        // Only the write to the Node works out which marks are lastcall's own.
        if let Some(written) = self.seen.notice().filter(|written| written.id == notice.id) {
            notice.added.labels.clone_from(&written.added.labels);
            notice.added.cordon = written.added.cordon;
            notice.added.taint = written.added.taint;
        }
        Some(notice)
    }

    pub(super) fn outline(&self) -> Option<Notice> {
        let shutdown = self.warnings.shutdown().map(|w| w.deadline.mono);
        let drain = self.drain.as_ref()?;
        Some(drain.outline(&self.options.boot_id, shutdown, self.undo.names()))
    }

    pub(super) fn report(&self) -> Option<Report> {
        Some(self.drain.as_ref()?.report(self.notice()?, &self.seen))
    }

    /// The deadline that the drain is working to.
    pub fn deadline(&self) -> Option<Moment> {
        Some(self.drain.as_ref()?.warning().deadline.mono)
    }

    pub fn reason(&self) -> Option<Reason> {
        Some(self.drain.as_ref()?.warning().reason)
    }

    /// The id of the event whose deadline counts.
    pub fn event_id(&self) -> Option<&str> {
        self.drain.as_ref()?.warning().event_id.as_deref()
    }

    /// Whether a drain has begun and has no outcome yet. While this holds, the loop must distrust a
    /// quiet watch and list again, because the verdict needs fresh news of the pods.
    pub fn is_draining(&self) -> bool {
        self.drain.as_ref().is_some_and(|d| d.outcome().is_none())
    }

    /// Whether the node is anywhere between the mark and the end of the restore.
    pub fn is_out_of_service(&self) -> bool {
        self.drain.is_some()
            || !self.undo.is_empty()
            || self.has_tasks_left_behind()
            || self.node().is_some_and(Node::is_marked)
    }

    /// The reason and the latest time of each held pod.
    pub fn waits(&self) -> impl Iterator<Item = (WaitReason, Moment)> {
        self.drain.iter().flat_map(Drain::waits)
    }

    /// The pods that are terminating, and whose processes are not known to have ended.
    pub fn stopping_pods(&self) -> impl Iterator<Item = &Pod> {
        self.drain
            .iter()
            .flat_map(Drain::stopping_pods)
            .filter_map(|uid| self.seen.pods.get(uid))
            .filter(|pod| matches!(pod.state, PodState::Stopping(_)))
    }
}
