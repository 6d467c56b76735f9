//! When the Node is written: one write at a time, marks at once, and progress once a second.
//!
//! What a write adds or removes is in [`crate::protocol`].

use std::time::Duration;

use super::input::WriteError;
use crate::action::{Action, Observation, Step};
use crate::protocol::{self, Edit, Marks, Node, Notice};
use crate::selector::Labels;
use crate::time::Moment;

/// Every watcher of Nodes receives each write, so mere progress is written no more often than this.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// This bounds a tug of war with a tool that keeps uncordoning the node.
const REASSERT_EVERY: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// The kubelet's status updates cause conflicts, so a few are retried with no pause.
const FREE_CONFLICTS: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct MarkWriter {
    in_flight: Option<Write>,
    /// The last notice that was written, and when.
    written: Option<(Notice, Moment)>,
    /// The version of the Node on which this drain's notice was last seen.
    confirmed_on: Option<Node>,
    /// A change is waiting to be written.
    behind: bool,
    /// Only progress is waiting to be written, until this moment.
    progress_due: Option<Moment>,
    failures: u32,
    retry_at: Moment,
    has_reported_failure: bool,
    /// The API server refused these parts of the mark, so the rest is written without them.
    taint_refused: bool,
    labels_refused: bool,
    /// The last write was refused and had a label, so the next has none. AKS's Deployment Safeguards
    /// refuse every label and taint.
    no_labels: bool,
}

#[derive(Clone, Debug)]
enum Write {
    Mark {
        notice: Box<Notice>,
        with_taint: bool,
        with_labels: bool,
        changes_a_label: bool,
    },
    Notice,
    Restore {
        can_do_less: bool,
    },
}

impl MarkWriter {
    /// Forgets the last drain.
    pub fn reset(&mut self) {
        *self = Self {
            in_flight: self.in_flight.take(),
            ..Self::default()
        };
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn is_restoring(&self) -> bool {
        matches!(self.in_flight, Some(Write::Restore { .. }))
    }

    /// Whether the Node has yet to get the drain's latest state.
    pub fn is_behind(&self) -> bool {
        self.behind || self.is_busy()
    }

    /// Notes that `node` has this drain's notice. Returns whether that is the first sight of it.
    pub fn confirm(&mut self, node: &Node) -> bool {
        self.confirmed_on.replace(node.version()).is_none()
    }

    /// Forgets that the notice was seen, because the drain has a new id.
    pub fn unconfirm(&mut self) {
        self.confirmed_on = None;
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmed_on.is_some()
    }

    /// Whether the drain's notice was seen on this very Node, and no later than this state of it. A
    /// list races with the mark, and may show the Node as it was before.
    pub fn was_confirmed_before(&self, node: &Node) -> bool {
        let confirmed = self.confirmed_on.as_ref();
        confirmed.is_some_and(|marked| marked.uid == node.uid && !node.is_older_than(marked))
    }

    /// Puts the marks and the notice on the Node, if a write is due. `outline` is the notice without
    /// its items, and `with_items` adds them, which is too costly to do on every poll.
    pub fn mark(
        &mut self,
        step: &mut Step,
        node: &Node,
        outline: Notice,
        with_items: impl FnOnce(Notice) -> Notice,
        mut marks: Marks,
    ) {
        if self.is_busy() {
            return;
        }
        marks.taint &= !self.taint_refused;
        marks.no_labels = self.no_labels;
        if self.labels_refused {
            marks.extra_labels = Labels::new();
        }
        let is_missing = node.notice.get().is_none_or(|found| found.id != outline.id);
        let written = self.written.as_ref();
        let is_urgent =
            written.is_none_or(|(last, _)| urgent_fields(last) != urgent_fields(&outline));
        if let Some(due) = self.progress_due.filter(|_| !is_urgent && !is_missing)
            && !protocol::mark(node, outline.clone(), &marks).is_some_and(|e| e.changes_marks())
            && !step.reached(due)
        {
            return;
        }
        self.behind = false;
        self.progress_due = None;
        let notice = with_items(outline);
        let Some(edit) = protocol::mark(node, notice.clone(), &marks) else {
            return;
        };
        let due = match written.filter(|_| !is_urgent) {
            None => step.now.mono,
            Some((_, at)) if is_missing || edit.changes_marks() => *at + REASSERT_EVERY,
            // If this compared with the Node instead, two agents on one node would overwrite each
            // other for ever.
            Some((last, _)) if *last == notice => return,
            Some((_, at)) => *self.progress_due.insert(*at + PROGRESS_EVERY),
        };
        self.behind = true;
        if step.reached(due) {
            let write = Write::Mark {
                notice: notice.into(),
                with_taint: marks.taint,
                with_labels: !marks.extra_labels.is_empty(),
                changes_a_label: !edit.labels.is_empty(),
            };
            self.send(step, edit, write);
        }
    }

    /// Replaces the notice, and leaves the marks as they are.
    pub fn write_notice(&mut self, step: &mut Step, node: &Node, notice: Notice) {
        let mut edit = Edit::of(node);
        edit.notice = Some(Some(notice));
        self.send(step, edit, Write::Notice);
    }

    pub fn restore(&mut self, step: &mut Step, node: &Node) {
        if let Some(edit) = protocol::restore(node) {
            let (edit, can_do_less) = match edit.without_labels() {
                Some(less) if self.no_labels => (less, false),
                less => (edit, less.is_some()),
            };
            self.send(step, edit, Write::Restore { can_do_less });
        }
    }

    fn send(&mut self, step: &mut Step, edit: Edit, write: Write) {
        if !self.is_busy() && step.reached(self.retry_at) {
            self.in_flight = Some(write);
            step.act(Action::Write(edit.into()));
        }
    }

    /// Takes in the result of a write, and gives what is worth reporting of it.
    pub fn on_written(&mut self, now: Moment, error: Option<&WriteError>) -> Option<Observation> {
        let write = self.in_flight.take()?;
        if let Some(error) = error {
            return self
                .on_failure(now, write, error)
                .map(Observation::WriteFailed);
        }
        self.failures = 0;
        self.has_reported_failure = false;
        match write {
            Write::Mark { notice, .. } => self.written = Some((*notice, now)),
            Write::Notice => {}
            Write::Restore { .. } => return Some(Observation::Restored),
        }
        None
    }

    fn on_failure(&mut self, now: Moment, write: Write, error: &WriteError) -> Option<String> {
        self.failures = self.failures.saturating_add(1);
        match (error, write) {
            (WriteError::Conflict, _) => {
                if self.failures > FREE_CONFLICTS {
                    self.retry_at = now + RETRY;
                }
                None
            }
            (
                WriteError::Refused(why),
                Write::Mark {
                    with_taint,
                    with_labels,
                    ..
                },
            ) if with_taint || with_labels => {
                if with_taint && (!with_labels || why.contains("taint")) {
                    self.taint_refused = true;
                    Some(format!("{why}; going on without `taint`"))
                } else {
                    self.labels_refused = true;
                    Some(format!("{why}; going on without `extraLabels`"))
                }
            }
            (
                WriteError::Refused(why),
                Write::Mark {
                    changes_a_label: true,
                    ..
                }
                | Write::Restore { can_do_less: true },
            ) => {
                self.no_labels = true;
                (!self.has_reported_failure)
                    .then(|| format!("{why}; going on without changing a label"))
            }
            (WriteError::Refused(why) | WriteError::Failed(why), _) => {
                // If a write with no label is refused too, the label was not the cause.
                self.no_labels &= !matches!(error, WriteError::Refused(_));
                self.retry_at = now + RETRY.saturating_mul(self.failures).min(LONGEST_RETRY);
                let is_first = !std::mem::replace(&mut self.has_reported_failure, true);
                is_first.then(|| why.clone())
            }
        }
    }
}

/// The parts of a notice that are written as soon as they change.
fn urgent_fields(notice: &Notice) -> impl PartialEq {
    let stage = notice.progress.as_ref().map(|p| (p.outcome, &p.phase));
    let shutdown = notice.monotonic.map(|times| times.shutdown_ms);
    let origin = (&notice.id, notice.source, &notice.event_ids);
    (
        origin,
        shutdown,
        stage,
        &notice.added.tasks,
        notice.pods.is_some(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Progress, Reason, Source};

    /// Polls the writer with a notice whose progress has `omitted` items, and applies what it writes.
    fn write(writer: &mut MarkWriter, node: &mut Node, ms: u64, omitted: usize) -> Option<Edit> {
        let mut step = Step::at(ms);
        let mut notice = Notice::new(
            "id".into(),
            Source::Imds,
            Reason::Reboot,
            Default::default(),
        );
        notice.progress = Some(Progress {
            omitted,
            ..Progress::default()
        });
        let marks = Marks {
            cordon: true,
            ..Marks::default()
        };
        writer.mark(&mut step, node, notice, |notice| notice, marks);
        let Some(Action::Write(edit)) = step.finish().actions.pop() else {
            return None;
        };
        edit.apply(node);
        writer.on_written(Moment(ms), None);
        Some(*edit)
    }

    #[test]
    fn progress_waits_a_second_but_a_lifted_cordon_does_not() {
        let (writer, node) = (&mut MarkWriter::default(), &mut Node::default());
        assert!(write(writer, node, 0, 0).is_some_and(|edit| edit.changes_marks()));
        assert_eq!(write(writer, node, 999, 1), None);
        assert!(write(writer, node, 1000, 1).is_some());
        node.unschedulable = false;
        assert_eq!(write(writer, node, 1199, 1), None);
        assert_eq!(
            write(writer, node, 1200, 1).unwrap().unschedulable,
            Some(true)
        );
    }
}
