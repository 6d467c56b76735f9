//! What a drain says of itself: its problems, its notice and its report.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Drain;
use crate::drain::item::Item;
use crate::drain::view::View;
use crate::drain::{Identity, LeftAlone, Moment, Report, Row};
use crate::protocol::{AckResult, Monotonic, Notice, Progress};
use crate::text::clip;

impl Drain {
    pub(super) fn problems(
        &self,
        view: &View,
        doubt: Option<String>,
        volumes: usize,
    ) -> Vec<String> {
        let mut by_problem = BTreeMap::<_, Vec<_>>::new();
        for item in self.schedule.items.values() {
            if let Some(problem) = item.problem() {
                by_problem.entry(problem).or_default().push(item);
            }
        }
        let mut problems: Vec<_> = doubt.into_iter().collect();
        for (problem, mut items) in by_problem {
            items.sort_by_key(|item| &item.name);
            let names: Vec<_> = items.iter().take(3).map(|i| i.name.as_str()).collect();
            let mut line = format!("{problem}: {}", names.join(", "));
            if items.len() > names.len() {
                line += &format!(" and {} more", items.len() - names.len());
            }
            if let Some(note) = items.iter().find_map(|item| item.standing_note()) {
                line += &format!(" ({note})");
            }
            problems.push(line);
        }
        if volumes > 0 {
            problems.push(format!("volumes still mounted at the end: {volumes}"));
        }
        match &self.ack {
            Some((ack, _)) if ack.result == AckResult::Failed && self.wants_ack => {
                let why = clip(ack.message.as_deref().unwrap_or("no reason given"), 300);
                problems.push(format!("the load balancer was not updated: {why}"));
            }
            _ if !self.awaits_ack(view) => {}
            _ if self.standalone => {
                problems.push("the load balancer was not updated in time".into())
            }
            _ if self.marked.is_none() => problems.push("the Node could not be marked".into()),
            _ => problems.push(
                "no ack came; the Node's Events may say why. If no controller runs, run `lastcall controller` or set `ack.required: false`".into(),
            ),
        }
        problems
    }

    fn rows(&self) -> Vec<(&String, &Item)> {
        let mut rows: Vec<_> = self.schedule.items.iter().collect();
        rows.sort_by_key(|(_, item)| (item.phase, item.kind, &item.name));
        rows
    }

    /// Adds the items to an outline.
    pub fn fill(&self, mut notice: Notice) -> Notice {
        let records = (self.rows().into_iter()).map(|(_, item)| self.schedule.record(item));
        let items = records.chain(self.schedule.unmatched()).collect();
        notice.progress =
            (notice.progress).map(|progress| Progress { items, ..progress }.bounded());
        notice
    }

    /// The notice, without its items.
    pub fn outline(&self, me: &Identity, shutdown: Option<Moment>, tasks: &[String]) -> Notice {
        let (ruling, start) = (&self.ruling, self.schedule.start);
        let phase = self.schedule.last_started();
        let progress = Progress {
            phase: phase.map(|(name, _)| name.to_owned()),
            phase_ms: phase.map(|(_, at)| at.ms_since(start)),
            ack: self.ack.as_ref().map(|(ack, _)| ack.result),
            ack_ms: self.ack.as_ref().map(|(_, at)| at.ms_since(start)),
            outcome: self.finished.as_ref().map(|f| f.outcome),
            finished_ms: self.finished.as_ref().map(|f| f.at.ms_since(start)),
            problems: self
                .finished
                .iter()
                .flat_map(|f| f.problems.clone())
                .collect(),
            items: Vec::new(),
            omitted: 0,
            stopped_once: self.schedule.stopped_once.iter().cloned().collect(),
        };
        let mut notice = Notice::new(
            self.id.clone(),
            ruling.source,
            ruling.reason,
            ruling.deadline.wall,
        );
        notice.started = Some(self.started);
        notice.expires = self.expires;
        notice.event_ids = self.event_ids.clone();
        notice.boot_id = Some(me.boot_id.clone());
        notice.monotonic = Some(Monotonic {
            started_ms: start.0,
            deadline_ms: ruling.deadline.mono.0,
            shutdown_ms: shutdown.map(|deadline| deadline.0),
        });
        notice.added.tasks = tasks.to_vec();
        notice.progress = Some(progress);
        notice
    }

    pub fn report(&self, notice: Notice, view: &View) -> Report {
        let (schedule, start) = (&self.schedule, self.schedule.start);
        let rows = self.rows().into_iter().map(|(key, item)| Row {
            record: schedule.record(item),
            own_grace: Some(item.needs.grace).filter(|grace| *grace != Duration::MAX),
            waits_for_ack: self.wants_ack && schedule.is_held(key, view),
            has_volume: item.needs.volume,
            override_after: (self.terms.overriding.filter(|_| item.kind.is_pod()))
                .map(|window| window.override_at(item.needs).since(start)),
        });
        let others = view
            .pods
            .values()
            .filter(|pod| !schedule.items.contains_key(&pod.uid));
        let mut left_alone: Vec<_> = others
            .filter_map(|pod| {
                let reason = schedule.place(pod, &self.terms).err()?.to_string();
                let name = pod.full_name();
                Some(LeftAlone { name, reason })
            })
            .collect();
        left_alone.sort_by(|a, b| a.name.cmp(&b.name));
        Report {
            notice,
            given: self.ruling.deadline.mono.since(start),
            usable: self.terms.window.end.since(start),
            rows: rows.collect(),
            left_alone,
        }
    }
}
