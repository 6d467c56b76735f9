//! Reports each notice once at its start and once at its end, whichever replica leads.
//!
//! Every replica keeps this log. The leader publishes what it has reported as a [`Ledger`], so a
//! successor reports the rest, also for a Node that is gone by then.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::action::Action;
use super::node_cache::NodeCache;
use crate::protocol::{Node, Notice, Reason, Source};
use crate::reconciler::wall_check;
use crate::record::{Cutoff, Record, Stage, fence_after, notice_of};
use crate::text::clip;
use crate::time::{Alarm, Moment, Now};

/// An outcome that has not come this long after the deadline is not coming.
const SILENCE: Duration = Duration::from_secs(60);
/// An agent puts back a notice that someone removes, and a ledger can be ahead of the watch.
const MAY_REAPPEAR: Duration = Duration::from_secs(2);
/// An ended notice is kept until every follower must have read that its end was reported.
const KEEP_REPORTED: Duration = Duration::from_mins(2);
const KEEP_UNREPORTED: Duration = Duration::from_mins(10);

/// The notices that have been reported, by `node/id`. The value is `None` once the end is reported.
pub type Ledger = BTreeMap<String, Option<NoticeSummary>>;

/// A notice's source, reason and deadline, which are enough to report its end. The Lease holds them
/// as a JSON array, and that is a released format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct NoticeSummary(Source, Reason, Timestamp);

#[derive(Default)]
pub struct NoticeLog {
    entries: BTreeMap<String, Entry>,
    due: Option<Moment>,
}

struct Entry {
    summary: Option<NoticeSummary>,
    first_seen: Moment,
    reported: Option<Stage>,
    /// Since when the notice has not been on its Node.
    gone: Option<Moment>,
    /// The notice's last state, from when it went until the end is reported.
    last: Option<Box<Record>>,
}

fn key(node: &str, id: &str) -> String {
    format!("{node}/{}", clip(id, 64))
}

fn record(node: &Node) -> Option<Record> {
    let notice = notice_of(node)?;
    Some(Record {
        pool: node.pool.clone(),
        fence: fence_after(node, &notice).cloned(),
        ..Record::from_notice(&node.name, &notice, node.ack.get())
    })
}

/// Whether the agent has reported an outcome, or a fence has shown that it never will.
fn has_ended(node: &Node, notice: &Notice) -> bool {
    notice
        .progress
        .as_ref()
        .is_some_and(|p| p.outcome.is_some())
        || fence_after(node, notice).is_some_and(|fence| fence.cleared.is_some())
}

impl NoticeLog {
    /// When `reconcile` may next have something to do.
    pub fn due(&self) -> Option<Moment> {
        self.due
    }

    pub fn start_leading(&mut self, now: Moment) {
        self.due = Some(now);
    }

    /// Whether the notice is known, and its end is still to be reported.
    pub fn is_open(&self, node: &str, id: &str) -> bool {
        let entry = self.entries.get(&key(node, id));
        entry.is_some_and(|entry| !entry.is_ended())
    }

    /// Notes the notice that is on `node`, if there is one.
    pub fn present(&mut self, now: Moment, node: &Node) {
        let Some(notice) = notice_of(node) else {
            return;
        };
        let entry = self
            .entries
            .entry(key(&node.name, &notice.id))
            .or_insert_with(|| Entry::new(now));
        let summary = Some(NoticeSummary(notice.source, notice.reason, notice.deadline));
        let is_over = has_ended(node, &notice);
        if entry.summary != summary || entry.gone.is_some() || (is_over && !entry.is_ended()) {
            self.due = Some(now);
        }
        entry.summary = summary;
        entry.gone = None;
        entry.last = None;
    }

    /// Notes that a notice has left its Node. `node` is the last state that had it.
    pub fn gone(&mut self, now: Moment, node: &Node, cutoff: Cutoff) {
        let notice = notice_of(node);
        let Some(entry) =
            notice.and_then(|notice| self.entries.get_mut(&key(&node.name, &notice.id)))
        else {
            return;
        };
        entry.gone = Some(now);
        entry.last = record(node).filter(|_| !entry.is_ended()).map(|record| {
            let cutoff = record.outcome.is_none().then_some(cutoff);
            Box::new(Record { cutoff, ..record })
        });
        self.due = Some(now);
    }

    /// Takes over what another leader has reported.
    pub fn adopt(&mut self, now: Moment, ledger: Ledger) {
        for (key, summary) in ledger {
            let entry = self.entries.entry(key).or_insert_with(|| Entry {
                summary,
                gone: Some(now),
                ..Entry::new(now)
            });
            let reported = summary.map_or(Stage::End, |_| Stage::Start);
            entry.reported = entry.reported.max(Some(reported));
            entry.last.take_if(|_| reported == Stage::End);
        }
        self.due = Some(now);
    }

    pub fn ledger(&self) -> Ledger {
        let line = |(key, entry): (&String, &Entry)| {
            let open = entry.reported? == Stage::Start;
            Some((key.clone(), entry.summary.filter(|_| open)))
        };
        self.entries.iter().filter_map(line).collect()
    }

    /// Reports what is due if `leading`, and forgets old notices either way.
    pub fn reconcile(&mut self, now: Now, nodes: &NodeCache, leading: bool, out: &mut Vec<Action>) {
        let mut alarm = Alarm::new(now.mono);
        self.entries.retain(|key, entry| {
            if leading && !entry.is_ended() {
                let (name, id) = key.split_once('/').unwrap_or((key, ""));
                let node = nodes.get(name).map(|tracked| &tracked.node);
                entry.report(now, name, id, node, &mut alarm, out);
            }
            let keep = if entry.is_ended() {
                KEEP_REPORTED
            } else {
                KEEP_UNREPORTED
            };
            entry.gone.is_none_or(|gone| !alarm.reached(gone + keep))
        });
        self.due = alarm.wake();
    }
}

impl Entry {
    fn new(first_seen: Moment) -> Self {
        Self {
            summary: None,
            first_seen,
            reported: None,
            gone: None,
            last: None,
        }
    }

    fn is_ended(&self) -> bool {
        self.reported == Some(Stage::End)
    }

    fn report(
        &mut self,
        now: Now,
        name: &str,
        id: &str,
        node: Option<&Node>,
        alarm: &mut Alarm,
        out: &mut Vec<Action>,
    ) {
        let Some(NoticeSummary(source, reason, deadline)) = self.summary else {
            return;
        };
        let silent_at = deadline.checked_add(SignedDuration::try_from(SILENCE).unwrap_or_default());
        let is_concluded = |node: &Node| notice_of(node).is_some_and(|it| has_ended(node, &it));
        let is_over = match (self.gone, &self.last) {
            (Some(_), Some(last)) if last.cutoff != Some(Cutoff::NoticeRemoved) => true,
            (Some(gone), _) => alarm.reached(gone + MAY_REAPPEAR),
            (None, _) if node.is_some_and(is_concluded) => true,
            (None, _) => {
                alarm.reached(self.first_seen + SILENCE)
                    && silent_at.is_ok_and(|time| alarm.reached(wall_check(now, time)))
            }
        };
        if self.reported.is_some() && !is_over {
            return;
        }
        let known = match self.gone {
            Some(_) => self.last.as_deref().cloned(),
            None => node.and_then(record),
        };
        // Only the ledger is left of a notice that went while no replica was watching.
        let mut record = known.unwrap_or_else(|| Record {
            cutoff: Some(node.map_or(Cutoff::NodeDeleted, |_| Cutoff::NoticeRemoved)),
            ..Record::from_notice(
                name,
                &Notice::new(id.into(), source, reason, deadline),
                None,
            )
        });
        if self.reported.is_none() {
            out.push(Action::Report(Stage::Start, Box::new(record.clone())));
            self.reported = Some(Stage::Start);
        }
        if is_over {
            if record.outcome.is_none() {
                let fenced = record.fence.as_ref().map(|_| Cutoff::Fenced);
                record.cutoff = fenced.or(record.cutoff).or(Some(Cutoff::Silence));
            }
            out.push(Action::Report(Stage::End, Box::new(record)));
            self.reported = Some(Stage::End);
            self.last = None;
        }
    }
}
