//! One drain, from the first warning to its outcome.
//!
//! [`Drain`] only puts the rules together. Each rule is in the file that is named after it.

mod ack;
mod advice;
mod deadline;
mod due_items;
mod eviction;
mod eviction_loop;
mod exemptions;
mod grace;
mod holds;
mod item;
mod items;
mod max_hold;
mod observed;
mod offer;
mod outcome;
mod pacing;
mod pdb_override;
mod phase_assignment;
mod phases;
mod progress;
mod request_limit;
mod requests;
mod scope;
mod stop_time;
mod stuck_pods;
mod volumes;
mod waits;
mod window;
mod wishes;
mod withdrawal;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use self::ack::AckWait;
use self::advice::Advice;
use self::deadline::Terms;
use self::eviction::Evictions;
use self::holds::Pending;
use self::item::{Item, ItemKey, LifeCycle};
use self::items::{Items, Synced};
pub use self::observed::Observed;
use self::outcome::{Evidence, Finish, Verdict};
use self::phases::Phases;
pub use self::request_limit::RequestLimit;
use self::scope::Scope;
use self::volumes::Volumes;
use self::withdrawal::Withdrawals;
use crate::action::{Action, Step};
use crate::config::{EventAction, LoadBalancerMode, Settings};
use crate::pod::{Answer, Pod, Verb};
use crate::protocol::{Ending, Holds, Notice, Outcome, PodAdvice, WaitReason};
use crate::task::Task;
use crate::time::{Moment, Now};
use crate::warning::ActiveWarning;

/// How long the phases wait for the first list of pods, since an unread phase is not an empty one.
const FIRST_LIST_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Drain {
    pub id: String,
    /// When anyone may clear the notice. Only a simulation or a rehearsal has such a time.
    pub expires: Option<Timestamp>,
    pub withdrawals: Withdrawals,
    settings: Arc<Settings>,
    standalone: bool,
    /// When the drain began, on the monotonic clock and on the clock of its warning.
    started: Now,
    /// When this agent learnt of the drain. For a resumed one, that is after its start.
    first_known: Moment,
    terms: Terms,
    items: Items,
    phases: Phases,
    evictions: Evictions,
    ack: AckWait,
    advice: Advice,
    volumes: Volumes,
    verdict: Verdict,
    has_requested_pdbs: bool,
}

impl Drain {
    pub fn new(
        id: String,
        now: Moment,
        first: &ActiveWarning,
        settings: Arc<Settings>,
        tasks: Vec<Task>,
        standalone: bool,
    ) -> Self {
        Self {
            id,
            expires: None,
            withdrawals: Withdrawals::default(),
            standalone,
            started: first.deadline.at(now),
            first_known: now,
            terms: Terms::empty(first, now),
            items: Items::new(settings.clone(), tasks),
            phases: Phases::new(settings.clone(), standalone),
            evictions: Evictions::default(),
            ack: AckWait::new(&settings, standalone),
            advice: Advice::default(),
            volumes: Volumes::default(),
            verdict: Verdict::new(now),
            has_requested_pdbs: false,
            settings,
        }
    }

    /// Becomes the drain that `notice` describes, which an earlier agent began during this boot.
    pub fn resume(&mut self, notice: &Notice) {
        if let Some(times) = notice.monotonic {
            self.started.mono = self.started.mono.min(Moment(times.started_ms));
        }
        self.started.wall = notice.started.unwrap_or(self.started.wall);
        let start = self.started.mono;
        self.terms.window.start = start;
        // A scope that seemed to widen would send the drain back to its first phase.
        self.terms.scope = Scope::Everything;

        let progress = notice.progress.clone().unwrap_or_default();
        let moment = |ms: Option<u64>| ms.map(|ms| start + Duration::from_millis(ms));
        self.items.resume(&progress);
        self.phases.resume(start, &progress);
        self.ack.resume(progress.ack.zip(moment(progress.ack_ms)));
        let finish = progress.outcome.zip(moment(progress.finished_ms));
        let finish = finish.map(|(outcome, at)| Finish {
            at,
            outcome,
            problems: progress.problems,
        });
        self.verdict.resume(start, finish);
    }

    /// Turns a rehearsal into a real drain, which remembers what has already been stopped.
    pub fn make_real(&mut self, id: String, now: Moment, first: &ActiveWarning) {
        self.id = id;
        self.expires = None;
        self.started = first.deadline.at(now);
        self.terms.earliest = first.clone();
        self.terms.window.start = now;
        self.phases.rewind();
        self.ack.reset();
        self.advice = Advice::default();
        self.verdict.reopen(now);
    }

    /// Fits the drain to the active warnings. What has been sent stays sent.
    /// Returns whether an unfinished drain has a new deadline.
    pub fn replan(&mut self, step: &mut Step, warnings: &[ActiveWarning]) -> bool {
        let revision = self.terms.revise(&mut step.alarm, warnings, &self.settings);
        if revision.wider || revision.more_time {
            self.phases.rewind();
            self.has_requested_pdbs = false;
            let could_improve = self.outcome().is_some_and(|o| o != Outcome::Clean);
            if revision.wider || could_improve {
                self.verdict.reopen(step.now.mono);
            }
        }
        revision.new_deadline && self.outcome().is_none()
    }

    /// Does whatever is due, and returns the tasks that it has started. `marked` says whether the
    /// drain's notice has been seen on the Node.
    pub fn poll(
        &mut self,
        step: &mut Step,
        seen: &Observed,
        limit: &mut RequestLimit,
        marked: bool,
    ) -> Vec<Task> {
        let now = step.now.mono;
        let start = self.started.mono;
        // The ack is part of the outcome, and the controller may mend a failure later.
        let new_ack = self.ack.poll(step, seen, &self.id, start);
        if new_ack && self.ack.is_required() && now < self.terms.verdict_at {
            self.verdict.reconsider();
        }
        // The phases that passed before the pods were read only looked empty.
        match self
            .items
            .sync(&mut step.alarm, self.started, seen, &self.terms.scope)
        {
            Synced::FirstPods => self.phases.rewind(),
            Synced::InheritedPods => self.phases.rewind_to_inherited(),
            Synced::NothingNew => {}
        }
        for (key, item) in self.items.iter_mut().filter(|(_, item)| item.is_running()) {
            if let ItemKey::Pod(uid) = key {
                self.evictions.check_for_stall(step, uid, item, &self.terms);
            }
        }
        self.advice.poll(now, seen, &self.id, self.standalone);
        let mounted_volumes = self.volumes.mounted(step, &self.items, seen);
        let balancer = &self.settings.load_balancer;
        let pending = Pending {
            ack: self.ack.is_pending(seen),
            deregistration: balancer.mode == LoadBalancerMode::ExcludeLabel
                && now < start + balancer.hold_for,
            unmounts: mounted_volumes > 0 || self.items.values().any(Item::needs_storage_plugin),
        };
        let mut started_tasks = Vec::new();
        if !self.awaits_first_list(step, seen) {
            let alive: Vec<_> = self.items.values().filter(|i| i.is_alive()).collect();
            self.phases.advance(step, &alive, start, self.terms.window);
            started_tasks = self.stop_due_items(step, seen, pending, limit);
        }
        self.withdraw_staying_pods(step, seen);
        let time_is_up = step.reached(self.terms.verdict_at);
        if time_is_up && self.outcome().is_none() && seen.pods_error.is_none() {
            self.items.on_time_up(now, seen);
        }
        self.items.emit_changes(step, start);
        self.request_pdbs(step, seen);

        let evidence = Evidence {
            mounted_volumes,
            items: &self.items,
            ack: &self.ack,
            seen,
            standalone: self.standalone,
            marked,
        };
        if !self.only_prepares() {
            self.verdict.poll(now, time_is_up, &evidence);
        }
        started_tasks
    }

    fn awaits_first_list(&self, step: &mut Step, seen: &Observed) -> bool {
        let unread = !self.standalone && seen.pods_heard.is_none() && seen.pods_error.is_none();
        let limit = (self.first_known + FIRST_LIST_WAIT).min(self.terms.window.latest_start());
        unread && !step.reached(limit)
    }

    fn request_pdbs(&mut self, step: &mut Step, seen: &Observed) {
        if self.has_requested_pdbs {
            return;
        }
        let pods = seen.pods.values().filter(|pod| self.items.has_pod(pod));
        let namespaces: BTreeSet<_> = pods.map(|pod| pod.namespace.clone()).collect();
        if !namespaces.is_empty() {
            self.has_requested_pdbs = true;
            let namespaces = namespaces.into_iter().collect();
            step.act(Action::ReadPdbs { namespaces });
        }
    }

    fn pod_item(&mut self, uid: &str) -> Option<&mut Item> {
        self.items.get_mut(&ItemKey::Pod(uid.into()))
    }

    pub fn on_answer(&mut self, now: Moment, uid: &str, verb: Verb, answer: Answer) {
        if let Some(item) = self.items.get_mut(&ItemKey::Pod(uid.into())) {
            self.evictions.on_answer(now, uid, item, verb, answer);
        }
    }

    /// Lets a preview play a controller that answers as late as it may. Until then, it says when.
    pub fn assume_advice(
        &mut self,
        now: Moment,
        pods: &BTreeMap<String, PodAdvice>,
    ) -> Option<Moment> {
        self.advice.assume(now, || Holds {
            id: self.id.clone(),
            pods: pods.clone(),
        })
    }

    /// Takes in the last state of a pod that has left the API.
    pub fn on_pod_deleted(&mut self, now: Moment, pod: &Pod) {
        if let Some(item) = self.pod_item(&pod.uid) {
            item.observe(now, pod);
        }
    }

    pub fn on_processes_exited(&mut self, now: Moment, uid: &str) {
        if let Some(item) = self.pod_item(uid) {
            item.on_processes_exited(now);
        }
    }

    pub fn on_task_ended(&mut self, now: Moment, name: &str, ending: Ending, note: Option<&str>) {
        if let Some(item) = self.items.get_mut(&ItemKey::Task(name.into())) {
            item.on_task_ended(now, ending, note);
        }
    }

    /// Ends the drain, because its warnings have gone.
    pub fn cancel(&mut self, now: Moment) {
        self.verdict.cancel(now);
    }

    /// The warning whose deadline counts.
    pub fn warning(&self) -> &ActiveWarning {
        &self.terms.earliest
    }

    /// Whether the drain does only what can be undone. It then has no verdict: it is cancelled when
    /// the advisory expires, or becomes the drain for what the advisory warned of.
    pub fn only_prepares(&self) -> bool {
        self.terms.is_advisory() && self.settings.events.rebalance.action == EventAction::Prepare
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.verdict.outcome()
    }

    pub fn finished_at(&self) -> Option<Moment> {
        self.verdict.finish().map(|finish| finish.at)
    }

    /// Whether an earlier agent has already reported this drain's outcome.
    pub fn outcome_is_inherited(&self) -> bool {
        self.verdict.is_inherited()
    }

    pub fn has_ack_if_required(&self) -> bool {
        !self.ack.is_required() || self.ack.received().is_some()
    }

    pub fn had_nothing_to_stop(&self) -> bool {
        self.items.is_empty()
    }

    pub fn all_items_ended(&self) -> bool {
        self.items.all_ended()
    }

    /// The reason and the latest time of each held item.
    pub fn waits(&self) -> impl Iterator<Item = (WaitReason, Moment)> {
        self.items.values().filter_map(Item::wait)
    }

    /// The UIDs of the pods that are stopping and still have processes.
    pub fn stopping_pods(&self) -> impl Iterator<Item = &String> {
        self.items
            .iter()
            .filter_map(|(key, item)| match (key, item.life_cycle()) {
                (ItemKey::Pod(uid), LifeCycle::Stopping(_)) => Some(uid),
                _ => None,
            })
    }
}
