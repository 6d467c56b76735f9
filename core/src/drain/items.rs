//! The list of what a drain has to stop, kept in step with the pods on the node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::eviction_loop::LoopGuard;
use super::exemptions::{Exemption, exemption};
use super::item::{Item, ItemKey, Stop};
use super::observed::Observed;
use super::phase_assignment::phase_of;
use super::scope::Scope;
use super::stuck_pods;
use super::wishes::Wishes;
use crate::action::{Observation, Step};
use crate::config::Settings;
use crate::pod::{Pod, PodState};
use crate::protocol::{ItemRecord, Progress, StoppedBy};
use crate::task::Task;
use crate::time::{Alarm, Moment, Now};

#[derive(Clone, Debug)]
pub struct Items {
    settings: Arc<Settings>,
    tasks: Vec<Task>,
    items: BTreeMap<ItemKey, Item>,
    /// The pods that are not on the list, by UID, with the reason for each.
    exempt: BTreeMap<String, Exemption>,
    /// The UIDs of the pods that the drain has stopped waiting for.
    stuck: BTreeSet<String>,
    pub loop_guard: LoopGuard,
    /// An earlier agent's records, until the pods have been read and matched with them.
    inherited: Option<Vec<ItemRecord>>,
    has_seen_pods: bool,
}

/// What one [`Items::sync`] learnt for the first time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Synced {
    NothingNew,
    FirstPods,
    /// The pods have been matched with an earlier agent's records.
    InheritedPods,
}

impl Items {
    pub fn new(settings: Arc<Settings>, tasks: Vec<Task>) -> Self {
        Self {
            settings,
            tasks,
            items: BTreeMap::new(),
            exempt: BTreeMap::new(),
            stuck: BTreeSet::new(),
            loop_guard: LoopGuard::default(),
            inherited: None,
            has_seen_pods: false,
        }
    }

    pub fn resume(&mut self, progress: &Progress) {
        self.loop_guard.resume(&progress.stopped_once);
        self.inherited = Some(progress.items.clone());
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ItemKey, &Item)> {
        self.items.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&ItemKey, &mut Item)> {
        self.items.iter_mut()
    }

    pub fn values(&self) -> impl Iterator<Item = &Item> {
        self.items.values()
    }

    pub fn get(&self, key: &ItemKey) -> Option<&Item> {
        self.items.get(key)
    }

    pub fn get_mut(&mut self, key: &ItemKey) -> Option<&mut Item> {
        self.items.get_mut(key)
    }

    pub fn has_pod(&self, pod: &Pod) -> bool {
        self.items.contains_key(&ItemKey::Pod(pod.uid.clone()))
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn all_ended(&self) -> bool {
        self.values().all(Item::has_ended)
    }

    /// The units and commands, in the order in which the config lists them.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// The pods that the drain leaves alone, each with the reason.
    pub fn exempt<'a>(&'a self, seen: &'a Observed) -> impl Iterator<Item = (&'a Pod, Exemption)> {
        self.exempt
            .iter()
            .filter_map(|(uid, exemption)| Some((seen.pods.get(uid)?, *exemption)))
    }

    /// Brings the list up to date with the pod cache, in a drain that began at `started`.
    pub fn sync(
        &mut self,
        alarm: &mut Alarm,
        started: Now,
        seen: &Observed,
        scope: &Scope,
    ) -> Synced {
        let now = alarm.now();
        let start = started.mono;
        self.drop_uncovered(seen, scope);
        if scope.covers_tasks() {
            self.add_tasks(start, seen);
        }
        self.add_pods(now, started, seen, scope);
        let mut synced = Synced::NothingNew;
        if seen.pods_heard.is_some() {
            let first_sight = !std::mem::replace(&mut self.has_seen_pods, true);
            if let Some(records) = self.inherited.take() {
                self.inherit_pods(now, start, seen, &records);
                synced = Synced::InheritedPods;
            } else if first_sight {
                synced = Synced::FirstPods;
            }
        }
        self.follow_pods(now, seen);
        self.drop_stuck(alarm);
        self.move_daemon_sets_behind_volumes();
        synced
    }

    fn add_pods(&mut self, now: Moment, started: Now, seen: &Observed, scope: &Scope) {
        self.exempt.clear();
        if let Some(node) = &seen.node {
            self.loop_guard.follow_cordon(node.unschedulable);
        }
        for pod in seen.pods.values() {
            if self.has_pod(pod) {
                continue;
            }
            if let Some(exemption) = self.exemption(now, pod, seen, scope) {
                self.exempt.insert(pod.uid.clone(), exemption);
                continue;
            }
            let mut item = item_for(pod, &self.settings);
            // A shutdown's times are on the VM's own clock, which may be far from the API server's.
            let started = seen.cloud_time.map_or(started, |it| it.at(started.mono));
            item.given_up_at = stuck_pods::given_up_at(pod, started);
            self.loop_guard.on_taken_on(now, pod);
            self.items.insert(ItemKey::Pod(pod.uid.clone()), item);
        }
    }

    fn exemption(
        &self,
        now: Moment,
        pod: &Pod,
        seen: &Observed,
        scope: &Scope,
    ) -> Option<Exemption> {
        if let Some(exemption) = exemption(pod, &self.settings) {
            Some(exemption)
        } else if !scope.covers(pod) {
            Some(Exemption::NotSelected)
        } else if self.stuck.contains(&pod.uid) {
            Some(Exemption::StuckTerminating)
        } else if pod.state == PodState::Running {
            // Nothing is scheduled to a Node that does not exist.
            let is_cordoned = seen
                .node
                .as_ref()
                .map_or(seen.node_gone, |n| n.unschedulable);
            self.loop_guard.exemption(now, pod, is_cordoned)
        } else {
            None
        }
    }

    fn follow_pods(&mut self, now: Moment, seen: &Observed) {
        for (key, item) in &mut self.items {
            let ItemKey::Pod(uid) = key else { continue };
            let Some(pod) = seen.pods.get(uid) else {
                item.on_pod_gone(now);
                continue;
            };
            item.observe(now, pod);
            if let (PodState::Running, Some(heard)) = (pod.state, seen.pods_heard) {
                item.on_still_running(heard);
            }
        }
    }

    fn drop_stuck(&mut self, alarm: &mut Alarm) {
        let is_stuck = |_: &ItemKey, item: &mut Item| {
            !item.has_ended() && item.given_up_at.is_some_and(|at| alarm.reached(at))
        };
        for (key, _) in self.items.extract_if(.., is_stuck) {
            if let ItemKey::Pod(uid) = key {
                self.exempt.insert(uid.clone(), Exemption::StuckTerminating);
                self.stuck.insert(uid);
            }
        }
    }

    /// Any DaemonSet pod may be the storage plugin that has to unmount a disk. So none is in an earlier
    /// phase than a pod with a volume, and `holds` then makes it wait for the unmount.
    fn move_daemon_sets_behind_volumes(&mut self) {
        let with_volumes = self.values().filter(|item| item.needs_storage_plugin());
        let Some(last) = with_volumes.map(|item| item.phase).max() else {
            return;
        };
        for item in self.items.values_mut() {
            if item.is_daemon_set && item.is_running() && item.first_request().is_none() {
                item.phase = item.phase.max(last);
            }
        }
    }

    /// Concludes what it can of the terminating pods, since the drain's time is up.
    pub fn on_time_up(&mut self, now: Moment, seen: &Observed) {
        for (key, item) in &mut self.items {
            if let ItemKey::Pod(uid) = key
                && seen
                    .pods
                    .get(uid)
                    .is_some_and(|pod| pod.state != PodState::Running)
            {
                item.on_time_up(now);
            }
        }
    }

    /// Forgets the untouched items of a warning that has been cancelled.
    fn drop_uncovered(&mut self, seen: &Observed, scope: &Scope) {
        self.items.retain(|key, item| {
            let covered = match key {
                ItemKey::GonePod(_) => true,
                ItemKey::Pod(uid) => seen.pods.get(uid).is_none_or(|pod| scope.covers(pod)),
                ItemKey::Task(_) => scope.covers_tasks(),
            };
            let stays = covered || !item.is_running() || item.requests.evict.in_flight.is_some();
            if !stays && let Some(pod) = seen.pod_of(key) {
                self.loop_guard.on_let_go(pod);
            }
            stays
        });
    }

    fn add_tasks(&mut self, start: Moment, seen: &Observed) {
        for task in &self.tasks {
            let entry = self.items.entry(ItemKey::Task(task.name.clone()));
            entry.or_insert_with(|| {
                let mut item = Item::for_task(task, seen.unit_timeouts.get(&task.name).copied());
                let mut records = self.inherited.iter().flatten();
                if let Some(record) = records.find(|record| record.name == task.name) {
                    item.resume(record, start);
                }
                item
            });
        }
    }

    fn inherit_pods(
        &mut self,
        now: Moment,
        start: Moment,
        seen: &Observed,
        records: &[ItemRecord],
    ) {
        let by_name: BTreeMap<_, _> = seen.pods.values().map(|p| (p.full_name(), p)).collect();
        let of_pods = || records.iter().filter(|record| record.kind.is_pod());
        let unfinished = of_pods().filter(|record| record.ending.is_none());
        let unfinished: BTreeSet<_> = unfinished.map(|record| &record.name).collect();
        for record in of_pods() {
            let phases = &self.settings.phases;
            let phase = phases.iter().position(|phase| phase.name == record.phase);
            let phase = phase.unwrap_or(0);
            // The accepted request may have had no effect, so the loop guard must not spare its pod.
            if let Some(pod) = by_name.get(&record.name)
                && record.ending.is_none()
            {
                self.exempt.remove(&pod.uid);
                self.loop_guard.on_taken_on(now, pod);
                let entry = self.items.entry(ItemKey::Pod(pod.uid.clone()));
                entry.or_insert_with(|| Item::for_pod(pod, phase));
            }
            // A pod with the name of one that was stopped may be that pod's replacement. That is so if it
            // still runs, or if it has a record of its own.
            let has_successor = record.ending.is_some() && unfinished.contains(&record.name);
            let is_the_same = |pod: &&&Pod| {
                !has_successor && (pod.state != PodState::Running || record.by.is_none())
            };
            if let Some(pod) = by_name.get(&record.name).filter(is_the_same) {
                let entry = self.items.entry(ItemKey::Pod(pod.uid.clone()));
                let item = entry.or_insert_with(|| item_for(pod, &self.settings));
                if pod.state != PodState::Running {
                    item.resume(record, start);
                }
            } else {
                let key = ItemKey::GonePod(record.name.clone());
                let item = Item::for_gone_pod(record, phase, start, now);
                self.items.insert(key, item);
            }
        }
        // The earlier agent may have sent a request and not lived to record it.
        for pod in seen.pods.values() {
            if let PodState::Stopping(grace) = pod.state
                && let Some(item) = self.items.get_mut(&ItemKey::Pod(pod.uid.clone()))
            {
                let by = StoppedBy::Unknown;
                item.begin_stopping(Stop { by, at: now, grace });
            }
        }
    }

    /// An earlier agent's records of pods, while the pods have yet to be read.
    pub fn unmatched_records(&self) -> impl Iterator<Item = ItemRecord> {
        let records = self.inherited.iter().flatten();
        records.filter(|record| record.kind.is_pod()).cloned()
    }

    /// Emits what has happened to each item since the last call.
    pub fn emit_changes(&mut self, step: &mut Step, start: Moment) {
        for (key, item) in &mut self.items {
            let record = |item: &Item| Box::new(record(item, &self.settings, start));
            if let (ItemKey::Pod(uid), Some(wishes)) = (key, &item.wishes)
                && !std::mem::replace(&mut item.reported.bad_annotations, true)
            {
                for problem in &wishes.preferences.problems {
                    step.emit(Observation::BadAnnotation {
                        pod_uid: uid.clone(),
                        pod_name: item.name.clone(),
                        problem: problem.clone(),
                    });
                }
            }
            if item.is_running() && item.note().is_some() && !item.reported.failure {
                item.reported.failure = true;
                step.emit(Observation::EvictionFailed(record(item)));
            }
            if item.stop().is_some() && !item.reported.stopping {
                item.reported.stopping = true;
                let pod_uid = match key {
                    ItemKey::Pod(uid) => Some(uid.clone()),
                    ItemKey::GonePod(_) | ItemKey::Task(_) => None,
                };
                let item = record(item);
                step.emit(Observation::Stopping { item, pod_uid });
            }
            if item.has_ended() && !item.reported.ended {
                item.reported.ended = true;
                step.emit(Observation::Ended(record(item)));
            }
        }
    }
}

fn item_for(pod: &Pod, settings: &Settings) -> Item {
    let wishes = Wishes::of(pod, settings);
    let phase = wishes
        .preferences
        .phase
        .unwrap_or_else(|| phase_of(pod, &settings.phases));
    let mut item = Item::for_pod(pod, phase);
    item.wishes = Some(wishes.into());
    item
}

/// The item as it is stored in the notice.
pub fn record(item: &Item, settings: &Settings, start: Moment) -> ItemRecord {
    let phase = settings.phases.get(item.phase);
    item.record(phase.map_or("", |phase| &phase.name), start)
}
