//! One drain, from the notice to its outcome.

mod account;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::notices::Live;
use super::plan::{LAST_CALL, Window};
use super::schedule::{Schedule, Terms};
use super::view::View;
use super::volumes::Volumes;
use super::{Action, Identity, Moment, News, Now, PodState, Step};
use crate::config::{Budgets, LoadBalancerMode, Settings};
use crate::protocol::{Ack, AckResult, Node, Notice, Outcome};

/// A notice that grew past its size limit could not be read back, and its cordon would stay.
const MAX_EVENT_IDS: usize = 32;

#[derive(Clone, Debug)]
pub struct Drain {
    pub id: String,
    pub settings: Arc<Settings>,
    pub schedule: Schedule,
    /// The notice whose deadline counts.
    pub ruling: Live,
    pub terms: Terms,
    pub expires: Option<jiff::Timestamp>,
    pub finished: Option<Finish>,
    /// The version of the Node that this drain's notice was last seen on.
    pub marked: Option<Node>,
    /// How far an earlier agent had come: when it saw the ack, and how it finished.
    earlier_ack: Option<(AckResult, Moment)>,
    earlier_finish: Option<Finish>,
    /// The agent lists its pods whenever a drain starts or starts again. Older news may be stale.
    listing_since: Moment,
    started: jiff::Timestamp,
    /// When this agent learnt of it, which for a resumed drain is after its start.
    first_known: Moment,
    event_ids: Vec<String>,
    wants_ack: bool,
    standalone: bool,
    ack: Option<(Ack, Moment)>,
    volumes: Volumes,
    asked_for_budgets: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finish {
    pub at: Moment,
    pub outcome: Outcome,
    problems: Vec<String>,
}

impl Drain {
    pub fn new(id: String, now: Now, first: &Live, settings: Arc<Settings>, me: &Identity) -> Self {
        let balanced = settings.load_balancer.mode == LoadBalancerMode::AdminState;
        let start = now.mono;
        Self {
            id,
            schedule: Schedule::new(settings.clone(), start, me.runs_tasks(), me.standalone),
            ruling: first.clone(),
            terms: Terms {
                window: Window { start, end: start },
                only: Some(Vec::new()),
                ..Terms::default()
            },
            expires: None,
            finished: None,
            marked: None,
            earlier_ack: None,
            earlier_finish: None,
            listing_since: start,
            started: first.deadline.at(start).wall,
            first_known: start,
            event_ids: Vec::new(),
            wants_ack: settings.ack.required && (balanced || !me.standalone),
            standalone: me.standalone,
            settings,
            ack: None,
            volumes: Volumes::default(),
            asked_for_budgets: false,
        }
    }

    /// Becomes the drain that `notice` describes, which began on this boot.
    pub fn resume(&mut self, notice: &Notice) {
        self.id = notice.id.clone();
        let start = (notice.monotonic).map_or(self.schedule.start, |c| Moment(c.started_ms));
        let start = start.min(self.schedule.start);
        self.started = notice.started.unwrap_or(self.started);
        self.terms.window.start = start;
        // The phases that the earlier agent had started stay started.
        self.terms.only = None;
        let progress = notice.progress.clone().unwrap_or_default();
        self.schedule.resume(start, &progress);
        let at = |ms: Option<u64>| ms.map(|ms| start + Duration::from_millis(ms));
        self.earlier_ack = progress.ack.zip(at(progress.ack_ms));
        let finish = progress.outcome.zip(at(progress.finished_ms));
        self.earlier_finish = finish.map(|(outcome, at)| Finish {
            at,
            outcome,
            problems: progress.problems,
        });
        self.listing_since = start;
    }

    /// Whether an earlier agent has already told of this outcome.
    pub fn had_finished(&self) -> bool {
        self.finished.is_some() && self.finished == self.earlier_finish
    }

    fn reopen(&mut self, now: Moment) {
        self.earlier_finish = None;
        if self.finished.take().is_some() {
            self.listing_since = now;
        }
    }

    /// Becomes a real drain, keeping track of what a rehearsal has already stopped.
    pub fn begin_anew(&mut self, id: String, now: Now, first: &Live) {
        self.id = id;
        self.started = first.deadline.at(now.mono).wall;
        self.ruling = first.clone();
        self.schedule.start = now.mono;
        self.terms.window.start = now.mono;
        self.schedule.rewind();
        self.reopen(now.mono);
        (self.expires, self.marked, self.ack, self.earlier_ack) = (None, None, None, None);
    }

    /// Fits the drain to the live notices. What has been sent stays sent.
    pub fn replan(&mut self, step: &mut Step, live: &[Live]) {
        let (now, settings) = (step.now.mono, self.settings.clone());
        let end = |notice: &Live| notice.deadline.mono - settings.margin;
        let close = |notice: &Live| end(notice).max(notice.since + LAST_CALL);
        // A notice that has had its time no longer rules: a Freeze stays listed for minutes.
        let open: Vec<_> = live.iter().filter(|n| !step.reached(close(n))).collect();
        let ruling = (open.iter().copied().min_by_key(|n| n.deadline.mono))
            .or(live.iter().max_by_key(|n| close(n)));
        let Some(ruling) = ruling else { return };

        let policy = |notice: &Live| settings.events.policy(notice.reason);
        let only: Option<Vec<_>> = live.iter().map(|n| policy(n).selector.clone()).collect();
        let wider = self.terms.only.as_ref().is_some_and(|before| {
            (only.as_ref()).is_none_or(|only| only.iter().any(|s| !before.contains(s)))
        });
        let changed =
            (ruling.source, &ruling.event_id) != (self.ruling.source, &self.ruling.event_id);
        let mut start = self.terms.window.start;
        if wider || (changed && self.terms.close <= now && now < close(ruling)) {
            start = now;
            self.schedule.rewind();
            self.asked_for_budgets = false;
            if wider || (self.finished.as_ref()).is_some_and(|f| f.outcome != Outcome::Clean) {
                self.reopen(now);
            }
        }
        let window = |notice: &Live| Window {
            start,
            end: end(notice),
        };
        let overrides = |notice: &&Live| {
            policy(notice).disruption_budgets == Budgets::OverrideAtDeadline
                && !notice.source.is_made_up()
        };
        let overriding = open.into_iter().chain([ruling]).filter(overrides);
        self.terms = Terms {
            window: window(ruling),
            only,
            overriding: overriding.map(window).min_by_key(|window| window.end),
            close: close(ruling),
        };
        if (changed || ruling.deadline != self.ruling.deadline) && self.finished.is_none() {
            step.tell(News::Replanned(
                ruling.reason,
                ruling.deadline.mono.since(now),
            ));
        }
        self.ruling = ruling.clone();
        let ids = live.iter().filter_map(|notice| notice.event_id.clone());
        self.event_ids = ids.take(MAX_EVENT_IDS).collect();
    }

    pub fn poll(&mut self, step: &mut Step, view: &View) {
        let now = step.now.mono;
        self.take_ack(step, view);
        self.schedule.sync(now, view, &self.terms);
        self.schedule.note_stalls(step, self.terms.window);
        // Tasks may go ahead of pods that cannot be read, but an unread phase is not an empty one.
        let blind = !self.standalone && view.pods_heard.is_none() && view.pods_fault.is_none();
        let patience =
            (self.first_known + Duration::from_secs(2)).min(self.terms.window.last_call());
        if !blind || step.reached(patience) {
            self.schedule.advance(step, self.terms.window);
            self.schedule
                .ask(step, view, &self.terms, self.awaits_ack(view));
        }
        self.schedule.tell(step);
        self.ask_for_budgets(step, view);

        let volumes = self.pending_volumes(step, view);
        let stopped = self.schedule.items.values().all(|i| i.ended.is_some());
        let over = stopped && volumes == 0 && !self.awaits_ack(view);
        let doubt = (view.doubt_about_pods(self.listing_since)).filter(|_| !self.standalone);
        let closed = step.reached(self.terms.close);
        if !over && !closed {
            self.finished = None;
        } else if self.finished.is_none() && (closed || doubt.is_none()) {
            let problems = self.problems(view, doubt, volumes);
            let outcome = match problems.is_empty() {
                true => Outcome::Clean,
                false => Outcome::Unclean,
            };
            let asked = self.schedule.items.values().filter_map(|i| i.asked).max();
            let stands = |f: &Finish| f.outcome == outcome && asked <= Some(f.at);
            match self.earlier_finish.clone().filter(stands) {
                Some(finish) => self.finished = Some(finish),
                None => self.finish(now, outcome, problems),
            }
        }
    }

    pub fn finish(&mut self, at: Moment, outcome: Outcome, problems: Vec<String>) {
        self.finished = Some(Finish {
            at,
            outcome,
            problems,
        });
    }

    fn take_ack(&mut self, step: &mut Step, view: &View) {
        let on_node = view.node.as_ref().and_then(|node| node.ack.get());
        let Some(ack) = on_node.filter(|ack| ack.id == self.id) else {
            return;
        };
        if (self.ack.as_ref()).is_none_or(|(known, _)| known.result != ack.result) {
            let now = step.now.mono;
            let earlier = (self.earlier_ack.take()).filter(|(result, _)| *result == ack.result);
            self.ack = Some((ack.clone(), earlier.map_or(now, |(_, at)| at)));
            // The ack is part of the outcome, and a failure can be mended later.
            self.finished
                .take_if(|_| self.wants_ack && now < self.terms.close);
            if earlier.is_none() {
                step.tell(News::Acked(ack.result, now.since(self.schedule.start)));
            }
        }
    }

    fn awaits_ack(&self, view: &View) -> bool {
        self.wants_ack && self.ack.is_none() && !view.node_gone
    }

    fn ask_for_budgets(&mut self, step: &mut Step, view: &View) {
        if self.asked_for_budgets {
            return;
        }
        let pods = self
            .schedule
            .items
            .keys()
            .filter_map(|uid| view.pods.get(uid));
        let namespaces: BTreeSet<_> = pods.map(|pod| pod.namespace.clone()).collect();
        if !namespaces.is_empty() {
            self.asked_for_budgets = true;
            step.act(Action::ReadBudgets(namespaces.into_iter().collect()));
        }
    }

    fn pending_volumes(&mut self, step: &mut Step, view: &View) -> usize {
        let items = &self.schedule.items;
        // What a pod that went unwatched had mounted is not known.
        let unwatched = |key: &String| key.starts_with("gone ");
        if !items
            .iter()
            .any(|(key, i)| i.needs.volume || unwatched(key))
        {
            return 0;
        }
        let staying = (view.pods.values())
            .filter(|pod| pod.state == PodState::Running && !items.contains_key(&pod.uid));
        self.volumes.pending(step, view, staying)
    }

    /// Whether the event may be started early.
    pub fn allows_approval(&self) -> bool {
        let clean = (self.finished.as_ref()).is_some_and(|f| f.outcome == Outcome::Clean);
        let acked = !self.wants_ack || self.ack.is_some();
        // A plain VM that stopped nothing may well be running something that it was not told of.
        let did_its_part = !self.standalone || !self.schedule.items.is_empty();
        let all_ended = self.schedule.items.values().all(|i| i.ended.is_some());
        clean && acked && did_its_part && all_ended && !self.ruling.source.is_made_up()
    }
}
