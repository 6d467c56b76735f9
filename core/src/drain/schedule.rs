//! Keeps the list of what to stop, and works through the phases.

mod pacing;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use self::pacing::Pacing;
use super::item::Item;
use super::plan::{self, Exemption, Later, Window};
use super::view::View;
use super::{Moment, News, Pod, PodState, Step, Task, tasks};
use crate::config::Settings;
use crate::protocol::{ItemRecord, Progress, Stopper};
use crate::selector::Selector;

/// What the live notices ask of the schedule.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    pub window: Window,
    /// Only pods that match one of these, and no tasks. `None` is everything.
    pub only: Option<Vec<Selector>>,
    /// The window in which budgets are overridden, if they are.
    pub overriding: Option<Window>,
    /// When the drain is judged, whatever is still running.
    pub close: Moment,
}

impl Terms {
    /// Whether they cover this pod, or with `None` the tasks.
    fn covers(&self, pod: Option<&Pod>) -> bool {
        let matches = |selector: &Selector| pod.is_some_and(|pod| selector.matches(&pod.labels));
        (self.only.as_ref()).is_none_or(|only| only.iter().any(matches))
    }
}

#[derive(Clone, Debug)]
pub struct Schedule {
    settings: Arc<Settings>,
    /// When the node was marked. Records count from here.
    pub start: Moment,
    /// Pods by UID, tasks by name.
    pub items: BTreeMap<String, Item>,
    tasks: Vec<Task>,
    /// On a plain VM nothing says which task serves traffic, so all are taken to.
    tasks_serve: bool,
    /// The phase in progress, and when it began, unless it is waiting for its `after`.
    phase: usize,
    began: Option<Moment>,
    last_started: Option<(usize, Moment)>,
    pacing: Pacing,
    pub stopped_once: BTreeSet<String>,
    /// An earlier agent's records, until the pods have been matched with them.
    inherited: Option<Vec<ItemRecord>>,
    /// The phase that it had reached, and when that began.
    inherited_phase: (usize, Option<Moment>),
    has_seen_pods: bool,
}

impl Schedule {
    pub fn new(settings: Arc<Settings>, start: Moment, run_tasks: bool, standalone: bool) -> Self {
        Self {
            tasks: if run_tasks { tasks(&settings) } else { vec![] },
            settings,
            start,
            items: BTreeMap::new(),
            tasks_serve: standalone,
            phase: 0,
            began: None,
            last_started: None,
            pacing: Pacing::default(),
            stopped_once: BTreeSet::new(),
            inherited: None,
            inherited_phase: (0, None),
            has_seen_pods: false,
        }
    }

    /// Goes through the phases again, for work that an earlier notice did not cover.
    pub fn rewind(&mut self) {
        (self.phase, self.began) = (0, None);
    }

    pub fn resume(&mut self, start: Moment, progress: &Progress) {
        self.start = start;
        self.stopped_once.extend(progress.stopped_once.clone());
        self.inherited = Some(progress.items.clone());
        let phase = progress.phase.as_deref().and_then(|n| self.phase_named(n));
        if let Some((phase, ms)) = phase.zip(progress.phase_ms) {
            let began = start + Duration::from_millis(ms);
            (self.phase, self.began) = (phase, Some(began));
            self.last_started = Some((phase, began));
        }
        self.inherited_phase = (self.phase, self.began);
    }

    fn phase_named(&self, name: &str) -> Option<usize> {
        self.settings.phases.iter().position(|p| p.name == name)
    }

    pub fn phase_name(&self, index: usize) -> &str {
        self.settings.phases.get(index).map_or("", |p| &p.name)
    }

    pub fn last_started(&self) -> Option<(&str, Moment)> {
        (self.last_started).map(|(index, at)| (self.phase_name(index), at))
    }

    /// An earlier agent's records of pods, while the pods have yet to be read.
    pub fn unmatched(&self) -> impl Iterator<Item = ItemRecord> {
        let records = self.inherited.iter().flatten();
        records.filter(|record| record.kind.is_pod()).cloned()
    }

    pub fn record(&self, item: &Item) -> ItemRecord {
        item.record(self.phase_name(item.phase), self.start)
    }

    /// The phase for a pod that is not an item yet, or why it has none.
    pub fn place(&self, pod: &Pod, terms: &Terms) -> Result<usize, Exemption> {
        let phase = plan::place(pod, &self.settings)?;
        let came_back = (pod.owner.as_ref()).is_some_and(|o| self.stopped_once.contains(o));
        match pod.state {
            _ if !terms.covers(Some(pod)) => Err(Exemption::NotSelected),
            PodState::Running if came_back => Err(Exemption::StoppedOnce),
            _ => Ok(phase),
        }
    }

    /// Brings the items up to date with the pod cache.
    pub fn sync(&mut self, now: Moment, view: &View, terms: &Terms) {
        // The notice that called for them may have been cancelled.
        self.items.retain(|key, item| {
            let pod = view.pods.get(key);
            let gone = item.kind.is_pod() && pod.is_none();
            gone || !item.needs_asking() || item.evict.sent.is_some() || terms.covers(pod)
        });
        for task in self.tasks.iter().filter(|_| terms.covers(None)) {
            if !self.items.contains_key(&task.name) {
                let mut item = Item::for_task(task, view.unit_timeouts.get(&task.name).copied());
                let mut records = self.inherited.iter().flatten();
                if let Some(record) = records.find(|record| record.name == task.name) {
                    item.resume(record, self.start);
                }
                self.items.insert(task.name.clone(), item);
            }
        }
        for (uid, pod) in &view.pods {
            if !self.items.contains_key(uid)
                && let Ok(phase) = self.place(pod, terms)
            {
                self.items.insert(uid.clone(), Item::for_pod(pod, phase));
            }
        }
        if view.pods_heard.is_some() {
            let first_sight = !std::mem::replace(&mut self.has_seen_pods, true);
            // The phases that passed meanwhile only looked empty.
            match self.inherited.take() {
                Some(records) => {
                    (self.phase, self.began) = self.inherited_phase;
                    self.inherit(now, view, &records);
                }
                None if first_sight => self.rewind(),
                None => {}
            }
        }
        for (uid, item) in self.items.iter_mut().filter(|(_, i)| i.kind.is_pod()) {
            match view.pods.get(uid) {
                Some(pod) => item.observe(now, pod.state),
                None => item.vanish(now),
            }
        }
    }

    fn inherit(&mut self, now: Moment, view: &View, records: &[ItemRecord]) {
        let pods: BTreeMap<_, _> = view.pods.values().map(|p| (p.full_name(), p)).collect();
        for record in records.iter().filter(|record| record.kind.is_pod()) {
            let phase = self.phase_named(&record.phase).unwrap_or(0);
            match pods.get(&record.name) {
                // It is asked again. If its workload counts as stopped, this is still the first stop.
                Some(pod) if pod.state == PodState::Running && record.by.is_none() => {
                    (self.items.entry(pod.uid.clone())).or_insert(Item::for_pod(pod, phase));
                }
                Some(pod) if pod.state != PodState::Running => {
                    let item = self.items.entry(pod.uid.clone());
                    (item.or_insert(Item::for_pod(pod, phase))).resume(record, self.start);
                }
                _ => {
                    let item = Item::from_record(record, phase, self.start, now);
                    self.items.insert(format!("gone {}", record.name), item);
                }
            }
        }
        // The earlier agent may have sent a request and not lived to record it.
        for (uid, item) in &mut self.items {
            if let Some(PodState::Stopping(grace)) = view.pods.get(uid).map(|pod| pod.state) {
                item.stopping.get_or_insert((Stopper::Unknown, now, grace));
            }
        }
    }

    /// Starts the phases whose time has come.
    pub fn advance(&mut self, step: &mut Step, window: Window) {
        let settings = self.settings.clone();
        while let Some(phase) = settings.phases.get(self.phase) {
            let index = self.phase;
            let running = self.items.values().filter(|item| item.is_running());
            let own: Vec<_> = running.filter(|item| item.phase == index).collect();
            // On a plain VM, a phase that lists nothing can only be there for its `after`.
            let is_pause = self.tasks_serve && phase.units.is_empty() && phase.commands.is_empty();
            let waits = self.began.is_none() && (is_pause || !own.is_empty());
            if waits && !step.reached((self.start + phase.after).min(window.last_call())) {
                return;
            }
            if !own.is_empty() {
                if self.began.is_none() {
                    self.last_started = Some((index, step.now.mono));
                    step.tell(News::Phase(phase.name.clone(), own.len()));
                }
                let began = *self.began.get_or_insert(step.now.mono);
                let in_grace = own.iter().filter_map(|i| i.in_grace_until(began)).max();
                let handover =
                    window.handover(began, phase.time, self.later(), in_grace.unwrap_or(began));
                if !step.reached(handover) {
                    return;
                }
            }
            (self.phase, self.began) = (index + 1, None);
        }
    }

    fn later(&self) -> Later {
        let mut longest = BTreeMap::new();
        for item in self.items.values() {
            if item.phase > self.phase && item.is_running() {
                let need: &mut Duration = longest.entry(item.phase).or_default();
                *need = item.needs.total().max(*need);
            }
        }
        let mut later = Later::default();
        for (phase, need) in longest {
            later.weight += self
                .settings
                .phases
                .get(phase)
                .map_or(Duration::ZERO, |p| p.time);
            later.needs = later.needs.saturating_add(need);
        }
        later
    }

    /// Tells what has happened to each item since the last call.
    pub fn tell(&mut self, step: &mut Step) {
        for (key, item) in &mut self.items {
            let phase = self.settings.phases.get(item.phase).map_or("", |p| &p.name);
            let record = |item: &Item| Box::new(item.record(phase, self.start));
            if item.needs_asking() && item.note.is_some() && !item.told.setback {
                item.told.setback = true;
                step.tell(News::Setback(record(item)));
            }
            if item.stopping.is_some() && !item.told.stopping {
                item.told.stopping = true;
                let uid = item.kind.is_pod().then(|| key.clone());
                step.tell(News::Stopping(record(item), uid));
            }
            if item.ended.is_some() && !item.told.ended {
                item.told.ended = true;
                step.tell(News::Ended(record(item)));
            }
        }
    }
}
