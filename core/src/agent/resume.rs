//! When a new drain carries on the notice that is already on the Node, as after a restart of the agent.

use super::AgentState;
use crate::action::Step;
use crate::drain::Drain;
use crate::protocol::{Notice, Reason, Source};
use crate::warning::ActiveWarning;

impl AgentState {
    /// Lets a new drain take over the id and deadline of the notice that an earlier agent left on the Node.
    /// That is possible until the drain has written its own notice. Returns whether it took one over.
    pub(super) fn resume(
        &mut self,
        step: &mut Step,
        drain: &mut Drain,
        warnings: &[ActiveWarning],
    ) -> bool {
        let Some(notice) = self.seen.notice().filter(|n| n.id != drain.id).cloned() else {
            return false;
        };
        if self.is_last_drain(&notice) {
            return false;
        }
        self.inherit_tasks(step, &notice);
        // If a notice that is being removed were resumed, its removal would look like a person's.
        if self.marks.is_confirmed() || self.marks.is_restoring() {
            return false;
        }
        let same_boot = self.options.is_this_boot(&notice);
        let is_same_drain = match notice.source {
            Source::Rehearsal => drain.warning().source == Source::Rehearsal,
            Source::NodeEvent => !drain.warning().source.is_synthetic(),
            _ => same_boot && warnings.iter().any(|warning| answers(&notice, warning)),
        };
        if !is_same_drain {
            return false;
        }
        drain.id = notice.id.clone();
        drain.expires = notice
            .expires
            .filter(|_| notice.source == Source::Rehearsal);
        if same_boot && let Some(node) = &self.seen.node {
            drain.resume(&self.undo.with_present_names(&notice, &self.tasks()));
            self.marks.confirm(node);
        }
        same_boot
    }
}

/// Whether `notice` was written in answer to `warning`.
fn answers(notice: &Notice, warning: &ActiveWarning) -> bool {
    if warning.source == Source::Logind {
        let recorded = notice.monotonic.and_then(|times| times.shutdown_ms);
        return recorded >= Some(warning.deadline.mono.0);
    }
    // An advisory's notice is also the start of the drain for whatever it warned of.
    if notice.reason == Reason::Rebalance {
        return true;
    }
    let mut ids = notice.event_ids.iter();
    matches!(&warning.event_id, Some(id) if ids.any(|known| known.eq_ignore_ascii_case(id)))
}
