//! Decides when the Node is written: one write at a time, marks at once, progress at leisure.

use std::time::Duration;

use crate::drain::{Action, Moment, News, Step, WriteError};
use crate::protocol::{self, Edit, Marks, Node, Notice};

/// Every watcher of Nodes receives each write, so mere progress is written no more often.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// Bounds a tug of war with a tool that keeps uncordoning the node.
const REASSERT_EVERY: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// The kubelet's status updates cause conflicts, so a few are retried with no pause.
const FREE_CONFLICTS: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct Writer {
    in_flight: Option<Flight>,
    /// The last notice that was written, as it was asked for, and when.
    written: Option<(Notice, Moment)>,
    behind: bool,
    /// Progress alone is waiting to be written, until then.
    resting: Option<Moment>,
    failures: u32,
    retry_at: Moment,
    complained: bool,
    /// These were refused, so the rest of the mark is written without them.
    no_taint: bool,
    no_labels: bool,
}

#[derive(Clone, Debug)]
enum Flight {
    Mark {
        notice: Box<Notice>,
        taint: bool,
        labels: bool,
    },
    Annotate,
    Restore,
}

impl Writer {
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
        matches!(self.in_flight, Some(Flight::Restore))
    }

    /// Whether the Node has yet to get the drain's latest state.
    pub fn is_behind(&self) -> bool {
        self.behind || self.is_busy()
    }

    /// `outline` is the notice without its items. `whole` has them, and is too costly for every step.
    pub fn mark(
        &mut self,
        step: &mut Step,
        node: &Node,
        outline: Notice,
        whole: impl FnOnce(Notice) -> Notice,
        mut marks: Marks,
    ) {
        marks.taint &= !self.no_taint;
        if self.no_labels {
            marks.extra_labels.clear();
        }
        let missing = node.notice.get().is_none_or(|found| found.id != outline.id);
        let same_gist =
            (self.written.as_ref()).is_some_and(|(last, _)| gist(last) == gist(&outline));
        if let Some(until) = self.resting.filter(|_| same_gist && !missing)
            && !protocol::mark(node, outline.clone(), &marks).is_some_and(|e| e.changes_marks())
            && !step.reached(until)
        {
            return;
        }
        (self.behind, self.resting) = (false, None);
        let notice = whole(outline);
        let Some(edit) = protocol::mark(node, notice.clone(), &marks) else {
            return;
        };
        let due = match &self.written {
            None => Moment(0),
            Some(_) if !same_gist => Moment(0),
            Some((_, at)) if missing || edit.changes_marks() => *at + REASSERT_EVERY,
            // Comparing with the Node instead would set two agents on one node to overwriting each other.
            Some((last, _)) if *last == notice => return,
            Some((_, at)) => *self.resting.insert(*at + PROGRESS_EVERY),
        };
        self.behind = true;
        if step.reached(due) {
            let (taint, labels) = (marks.taint, !marks.extra_labels.is_empty());
            let notice = notice.into();
            self.send(
                step,
                edit,
                Flight::Mark {
                    notice,
                    taint,
                    labels,
                },
            );
        }
    }

    pub fn annotate(&mut self, step: &mut Step, node: &Node, notice: Notice) {
        let mut edit = Edit::of(node);
        edit.notice = Some(Some(notice));
        self.send(step, edit, Flight::Annotate);
    }

    pub fn restore(&mut self, step: &mut Step, node: &Node) {
        if let Some(edit) = protocol::restore(node) {
            self.send(step, edit, Flight::Restore);
        }
    }

    fn send(&mut self, step: &mut Step, edit: Edit, flight: Flight) {
        if !self.is_busy() && step.reached(self.retry_at) {
            self.in_flight = Some(flight);
            // Ahead of the evictions: the load balancer is the slowest part of a drain.
            step.actions.insert(0, Action::Write(edit.into()));
        }
    }

    pub fn on_written(&mut self, now: Moment, result: &Result<Node, WriteError>) -> Option<News> {
        let flight = self.in_flight.take()?;
        let Err(error) = result else {
            (self.failures, self.complained) = (0, false);
            match flight {
                Flight::Mark { notice, .. } => self.written = Some((*notice, now)),
                Flight::Annotate => {}
                Flight::Restore => return Some(News::Restored),
            }
            return None;
        };
        self.failures = self.failures.saturating_add(1);
        match (error, flight) {
            (WriteError::Conflict, _) => {
                if self.failures > FREE_CONFLICTS {
                    self.retry_at = now + RETRY;
                }
                None
            }
            (WriteError::Refused(why), Flight::Mark { taint, labels, .. }) if taint || labels => {
                let (dropped, key) = match taint && (!labels || why.contains("taint")) {
                    true => (&mut self.no_taint, "taint"),
                    false => (&mut self.no_labels, "extraLabels"),
                };
                *dropped = true;
                let text = format!("{why}; going on without `{key}`");
                Some(News::WriteFailed(text))
            }
            (WriteError::Refused(why) | WriteError::Failed(why), _) => {
                self.retry_at = now + RETRY.saturating_mul(self.failures).min(LONGEST_RETRY);
                let first = !std::mem::replace(&mut self.complained, true);
                first.then(|| News::WriteFailed(why.clone()))
            }
        }
    }
}

/// The parts of a notice that are written as soon as they change.
fn gist(notice: &Notice) -> impl PartialEq {
    let stage = (notice.progress.as_ref()).map(|p| (p.outcome, &p.phase));
    let shutdown = notice.monotonic.map(|clock| clock.shutdown_ms);
    let origin = (&notice.id, notice.source, &notice.event_ids);
    (origin, shutdown, stage, &notice.added.tasks)
}
