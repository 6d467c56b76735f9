//! What a drain says of itself: the notice on the Node, and the report for people.

use std::time::Duration;

use super::holds::{Hold, Pending};
use super::item::{Item, ItemKey};
use super::items::record;
use super::observed::Observed;
use super::{Drain, offer};
use crate::protocol::{Monotonic, Notice, Offer, Outcome, Progress};
use crate::report::{AnnotationProblem, LeftAlone, Report, Row};
use crate::time::Moment;

impl Drain {
    /// The notice without its items, which are too costly to build on every poll. `shutdown` is the
    /// deadline of a pending shutdown, and `undo` names the tasks that are to be undone.
    pub fn outline(&self, boot_id: &str, shutdown: Option<Moment>, undo: Vec<String>) -> Notice {
        let start = self.started.mono;
        let phase = self.phases.last_started();
        let ack = self.ack.received();
        let finish = self.verdict.finish();
        let progress = Progress {
            phase: phase.map(|(name, _)| name.to_owned()),
            phase_ms: phase.map(|(_, at)| at.ms_since(start)),
            ack: ack.map(|(ack, _)| ack.result),
            ack_ms: ack.map(|(_, at)| at.ms_since(start)),
            outcome: finish.map(|finish| finish.outcome),
            finished_ms: finish.map(|finish| finish.at.ms_since(start)),
            problems: finish.map(|f| f.problems.clone()).unwrap_or_default(),
            stopped_once: self.items.loop_guard.saved(),
            ..Progress::default()
        };
        let warning = self.warning();
        let deadline = warning.deadline;
        let mut notice = Notice::new(
            self.id.clone(),
            warning.source,
            warning.reason,
            deadline.wall,
        );
        notice.started = Some(self.started.wall);
        notice.expires = self.expires;
        notice.event_ids = self.terms.event_ids.clone();
        notice.boot_id = Some(boot_id.to_owned());
        notice.monotonic = Some(Monotonic {
            started_ms: start.0,
            deadline_ms: deadline.mono.0,
            shutdown_ms: shutdown.map(|deadline| deadline.0),
        });
        notice.added.tasks = undo;
        notice.progress = Some(progress);
        let pace_until = self
            .terms
            .pace_until()
            .filter(|_| !self.standalone && !self.only_prepares());
        notice.pace_until = pace_until.map(|at| deadline.at(at).wall);
        notice.pods = self.advice.is_requested().then(Offer::new);
        notice
    }

    /// Adds the items and the offer to an outline.
    pub fn with_items(&self, mut notice: Notice, seen: &Observed) -> Notice {
        if notice.pods.is_some() && self.outcome() != Some(Outcome::Cancelled) {
            notice.pods = Some(offer::build(
                &self.items,
                seen,
                &self.settings,
                notice.reason,
            ));
        }
        let sorted = self.sorted_items().into_iter();
        let records = sorted.map(|(_, item)| record(item, &self.settings, self.started.mono));
        let items = records.chain(self.items.unmatched_records()).collect();
        let progress = notice.progress.take();
        notice.progress = progress.map(|progress| Progress { items, ..progress }.bounded());
        notice
    }

    pub fn report(&self, notice: Notice, seen: &Observed) -> Report {
        let start = self.started.mono;
        let holds = self.holds(seen, Pending::default());
        let row = |(key, item): (&ItemKey, &Item)| {
            let delete_at = seen.pod_of(key).and_then(|pod| {
                self.terms
                    .pdb_override
                    .delete_at(pod, item.wishes.as_deref())
            });
            let wishes = item.wishes.as_deref();
            let may_be_held = wishes.is_some_and(|wishes| wishes.offer.replace);
            let held_until = holds.ends(Hold::Replacement, item).filter(|_| may_be_held);
            Row {
                offer: wishes.map(|wishes| wishes.offer),
                not_offered: wishes.and_then(|wishes| wishes.not_replaced),
                held_until: held_until.map(|at| at.since(start)),
                record: record(item, &self.settings, start),
                own_grace: Some(item.grace.own()).filter(|grace| *grace != Duration::MAX),
                needs: wishes.and_then(|wishes| wishes.stop_time.shown_need()),
                stopped_after: item.stop().map(|stop| stop.at.since(start)),
                waits_for_ack: self.ack.is_required() && holds.waits_for_ack(key),
                has_volume: item.grace.has_volume(),
                override_after: delete_at.map(|at| at.since(start)),
            }
        };
        Report {
            notice,
            given: self.warning().deadline.mono.since(start),
            usable: self.terms.window.stop_by.since(start),
            rows: self.sorted_items().into_iter().map(row).collect(),
            left_alone: self.left_alone(seen),
            annotation_problems: self.annotation_problems(),
        }
    }

    fn sorted_items(&self) -> Vec<(&ItemKey, &Item)> {
        let mut items: Vec<_> = self.items.iter().collect();
        items.sort_by_key(|(_, item)| (item.phase, item.kind, &item.name));
        items
    }

    fn annotation_problems(&self) -> Vec<AnnotationProblem> {
        let mut problems = Vec::new();
        for (_, item) in self.sorted_items() {
            for problem in item
                .wishes
                .iter()
                .flat_map(|wishes| &wishes.preferences.problems)
            {
                problems.push(AnnotationProblem {
                    pod: item.name.clone(),
                    problem: problem.clone(),
                });
            }
        }
        problems
    }

    fn left_alone(&self, seen: &Observed) -> Vec<LeftAlone> {
        let exempt = self.items.exempt(seen);
        let mut left_alone: Vec<_> = exempt
            .map(|(pod, exemption)| LeftAlone {
                name: pod.full_name(),
                reason: exemption.to_string(),
            })
            .collect();
        left_alone.sort_by(|a, b| a.name.cmp(&b.name));
        left_alone
    }
}
