//! The agent's state, and how each input changes it.

mod draining;
mod idle;
mod node;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use self::writer::Writer;
use super::event::vm_name_in;
use super::notices::{Live, Notices};
use super::run::Drain;
use super::view::View;
use super::{Action, Exit, Input, Moment, News, Now, Pod, PodState, Step};
use crate::config::{EventAction, Settings};
use crate::protocol::{Added, Ending, Node, Notice, Outcome, Reason, Source, Stopper};
use crate::text::clip;

/// How long an exit waits for the last write, or for a simulation's restore.
const LAST_WRITE: Duration = Duration::from_secs(3);
const LAST_RESTORE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub boot_id: String,
    /// No Kubernetes. The Node is then the state file.
    pub standalone: bool,
    pub mode: Mode,
    /// For drain ids.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Live,
    /// One made-up drain, then the restore, then the exit.
    Simulation,
    /// Changes nothing, and tells what it would have done.
    DryRun,
}

impl Identity {
    /// A simulation against a cluster may be running on a laptop, whose units are not the node's.
    pub(super) fn runs_tasks(&self) -> bool {
        self.standalone || self.mode != Mode::Simulation
    }
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub(super) me: Identity,
    random: fastrand::Rng,
    settings: Arc<Settings>,
    next_settings: Option<Arc<Settings>>,
    vm_name: Option<String>,
    pub(super) view: View,
    /// What the drain's notice listed as added, when it was last seen on the Node.
    own_marks: Added,
    notices: Notices,
    /// A simulation or rehearsal, with the notice that asked for a rehearsal.
    made_up: Option<(Live, Option<Notice>)>,
    pub(super) drain: Option<Drain>,
    /// The last drain's final notice.
    last: Option<Notice>,
    /// The ids of the last foreign notices to be recalled, and to have their tasks taken over.
    recalled: Option<(String, Vec<String>)>,
    inherited: Option<String>,
    /// Tasks to undo, oldest first; and the units among them that may turn out to have been idle.
    owed: Vec<String>,
    owed_if_active: Vec<String>,
    undoing: bool,
    /// A name for each run of a task that has not ended. A cancelled drain's may outlast it.
    running: Vec<String>,
    writer: Writer,
    released: bool,
    powered_off: bool,
    approving: usize,
    /// In a dry run, the notices last previewed.
    foreseen: Vec<Live>,
    /// Set by a signal, or by the end of a simulation, with the exit that it has earned so far.
    leaving: Option<Exit>,
    leave_by: Option<Moment>,
    news: Vec<News>,
}

impl Machine {
    pub fn new(me: Identity, settings: Arc<Settings>) -> Self {
        Self {
            random: fastrand::Rng::with_seed(me.seed),
            me,
            settings,
            next_settings: None,
            vm_name: None,
            view: View::default(),
            own_marks: Added::default(),
            notices: Notices::default(),
            made_up: None,
            drain: None,
            last: None,
            recalled: None,
            inherited: None,
            owed: Vec::new(),
            owed_if_active: Vec::new(),
            undoing: false,
            running: Vec::new(),
            writer: Writer::default(),
            released: false,
            powered_off: false,
            approving: 0,
            foreseen: Vec::new(),
            leaving: None,
            leave_by: None,
            news: Vec::new(),
        }
    }

    pub fn handle(&mut self, now: Now, input: Input) {
        match input {
            Input::Settings(settings) => {
                self.next_settings = Some(settings);
                self.change_settings();
            }
            Input::VmName(name) => self.vm_name = Some(name),
            Input::Events(reply) => {
                let vm = self.vm_name();
                (self.notices).on_events(now, reply, vm.as_deref(), &self.settings);
            }
            Input::Shutdown(shutdown) => {
                self.notices.on_shutdown(now, shutdown);
                self.released &= self.notices.shutdown().is_some();
            }
            Input::Simulate(reason, notice) => {
                let live = Live {
                    source: Source::Simulation,
                    reason,
                    event_id: None,
                    deadline: now.at(now.mono + notice),
                    since: now.mono,
                };
                self.made_up = Some((live, None));
            }
            Input::Stop { now: at_once } => self.on_stop(now, at_once),

            Input::NodeListed(node) => self.set_node(now, node),
            Input::Node(node) => self.on_node(now, node),
            Input::NodeInPlaceOf(uid, found) => self.on_found(now, &uid, found),
            Input::Written(result) => {
                self.news.extend(self.writer.on_written(now.mono, &result));
                if let Ok(node) = result {
                    self.on_found(now, &node.uid.clone(), Some(node));
                }
            }

            Input::PodsListed(pods) => {
                self.view.pods = pods.into_iter().map(|p| (p.uid.clone(), p)).collect();
                (self.view.pods_heard, self.view.pods_fault) = (Some(now.mono), None);
            }
            Input::Pod(pod) => {
                self.view.pods_heard = Some(now.mono);
                self.view.pods.insert(pod.uid.clone(), pod);
            }
            Input::PodDeleted(pod) => {
                self.view.pods_heard = Some(now.mono);
                self.view.pods.remove(&pod.uid);
                if let Some(item) = self.item(&pod.uid) {
                    item.observe(now.mono, pod.state);
                }
            }
            Input::PodsUnknown(fault) => self.view.pods_fault = Some(fault),
            Input::PodExited(uid) => {
                if let Some(item) = self.item(&uid).filter(|item| item.stopping.is_some()) {
                    item.exited.get_or_insert(now.mono);
                }
            }
            Input::Serving(services) => self.view.serving = Some(services),
            Input::Budgets(budgets) => self.view.budgets = Some(budgets),
            Input::Claim(claim, handle) => drop(self.view.claims.insert(claim, handle)),
            Input::Evicted(uid, answer) => self.on_answer(now, &uid, Stopper::Request, answer),
            Input::Deleted(uid, answer) => self.on_answer(now, &uid, Stopper::Override, answer),

            Input::UnitTimeout(unit, limit) => drop(self.view.unit_timeouts.insert(unit, limit)),
            Input::TaskEnded(name, ending, note) => self.on_task_ended(now, &name, ending, note),
            Input::Undone(name) => self.on_undone(&name),
            Input::UndoFailed(name) => {
                self.leaving = self.leaving.and(Some(Exit::Unclean));
                self.on_undone(&name);
            }
            Input::UndoCutShort => self.undoing = false,
            Input::Approved(id, worked) => {
                self.approving = self.approving.saturating_sub(1);
                if !worked {
                    self.notices.on_approval_failed(now, &id);
                }
            }
        }
    }

    pub fn poll(&mut self, now: Now) -> Step {
        let mut step = Step::new(now);
        step.actions.extend(self.news.drain(..).map(Action::Tell));
        self.change_settings();
        let live = self.live(&mut step);
        match live.first() {
            _ if self.me.mode == Mode::DryRun => self.foresee(&mut step, live),
            Some(first) => self.drive(&mut step, first, &live),
            None => {}
        }
        // A simulation ends its own notice, so this is decided after the drain has had its turn.
        if self.me.mode != Mode::DryRun && self.live(&mut step).is_empty() {
            self.wind_down(&mut step);
        }
        self.release_lock(&mut step);
        self.exit(&mut step);
        step
    }

    fn change_settings(&mut self) {
        let idle = self.drain.is_none() && self.owed.is_empty();
        if let Some(settings) = self.next_settings.take_if(|_| idle) {
            self.settings = settings;
        }
    }

    /// The real notices, or else the made-up one.
    fn live(&mut self, step: &mut Step) -> Vec<Live> {
        let real = self.notices.live(step, &self.settings);
        let expiry = self.made_up.as_ref().and_then(|(_, n)| n.as_ref()?.expires);
        let was_real = (self.drain.as_ref()).is_some_and(|d| !d.ruling.source.is_made_up());
        // A made-up notice must not show a drain that the real one would not get.
        let action = |live: &Live| self.settings.events.policy(live.reason).action;
        let ignored =
            (self.made_up.as_ref()).is_some_and(|(l, _)| action(l) == EventAction::Ignore);
        let overruled = was_real || ignored || !real.is_empty();
        if overruled || expiry.is_some_and(|at| step.reached(step.now.moment_of(at))) {
            self.made_up = None;
        }
        let made_up = self.made_up.iter().map(|(live, _)| live.clone());
        real.into_iter().chain(made_up).collect()
    }

    fn item(&mut self, key: &str) -> Option<&mut super::item::Item> {
        self.drain.as_mut()?.schedule.items.get_mut(key)
    }

    fn on_answer(&mut self, now: Now, uid: &str, by: Stopper, answer: super::Answer) {
        if let Some(drain) = &mut self.drain {
            drain.schedule.on_answer(now.mono, uid, by, answer);
        }
    }

    fn on_task_ended(&mut self, now: Now, name: &str, ending: Ending, note: Option<String>) {
        if let Some(run) = self.running.iter().position(|task| task == name) {
            self.running.remove(run);
        }
        if self.running.iter().any(|task| task == name) {
            // A unit that any run found active is owed its start.
            (self.owed_if_active).retain(|unit| unit != name || ending == Ending::Idle);
            return;
        }
        if ending == Ending::Idle && self.owed_if_active.iter().any(|unit| unit == name) {
            self.owed.retain(|owed| owed != name);
        }
        self.owed_if_active.retain(|unit| unit != name);
        if let Some(item) = self.item(name).filter(|item| item.stopping.is_some()) {
            item.note = note.map(|note| clip(&note, 300));
            item.end(now.mono, ending);
        }
    }

    fn on_stop(&mut self, now: Now, at_once: bool) {
        let leaving = self.leaving.get_or_insert(Exit::Fine);
        if self.me.mode == Mode::Simulation && self.made_up.take().is_some() {
            *leaving = Exit::Unclean;
        }
        if at_once {
            *leaving = Exit::Unclean;
            self.leave_by = Some(now.mono);
        }
    }

    fn release_lock(&mut self, step: &mut Step) {
        let Some(deadline) = self.notices.lock_deadline().filter(|_| !self.released) else {
            return;
        };
        let busy = self.is_draining() || self.notices.shutdown_awaits_lead(&self.settings);
        if !busy || step.reached(deadline - self.settings.margin) {
            self.released = true;
            step.actions.insert(0, Action::ReleaseLock);
        }
    }

    fn exit(&mut self, step: &mut Step) {
        let Some(exit) = self.leaving else { return };
        let busy = match &self.drain {
            Some(drain) => drain.finished.is_none(),
            None => self.undoing,
        };
        let (unsaved, patience) = match self.me.mode {
            Mode::Simulation => (self.carries_own_notice(), LAST_RESTORE),
            _ => (self.drain.is_some() && self.writer.is_behind(), LAST_WRITE),
        };
        let waiting = unsaved || self.approving > 0;
        if !busy {
            self.leave_by.get_or_insert(step.now.mono + patience);
        }
        if !(busy || waiting) || self.leave_by.is_some_and(|by| step.reached(by)) {
            let stranded = unsaved && self.me.mode == Mode::Simulation;
            step.act(Action::Exit(if stranded { Exit::Unclean } else { exit }));
        }
    }

    fn carries_own_notice(&self) -> bool {
        let ours = self.view.notice().zip(self.last.as_ref());
        self.writer.is_busy() || ours.is_some_and(|(notice, last)| notice.id == last.id)
    }

    /// The name under which events list this VM.
    pub fn vm_name(&self) -> Option<String> {
        (self.vm_name.clone()).or_else(|| vm_name_in(self.node()?.provider_id.as_deref()?))
    }

    pub fn node(&self) -> Option<&Node> {
        self.view.node.as_ref()
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    /// The notice of the drain under way, whether or not it has reached the Node.
    pub fn notice(&self) -> Option<Notice> {
        Some(self.drain.as_ref()?.fill(self.outline()?))
    }

    fn outline(&self) -> Option<Notice> {
        let shutdown = self.notices.shutdown().map(|live| live.deadline.mono);
        Some(self.drain.as_ref()?.outline(&self.me, shutdown, &self.owed))
    }

    /// The deadline that the drain is working to.
    pub fn deadline(&self) -> Option<Moment> {
        Some(self.drain.as_ref()?.ruling.deadline.mono)
    }

    pub fn reason(&self) -> Option<Reason> {
        Some(self.drain.as_ref()?.ruling.reason)
    }

    /// The id of the Scheduled Event whose deadline counts.
    pub fn event_id(&self) -> Option<&str> {
        self.drain.as_ref()?.ruling.event_id.as_deref()
    }

    /// Whether a drain has begun and is not over.
    pub fn is_draining(&self) -> bool {
        (self.drain.as_ref()).is_some_and(|drain| drain.finished.is_none())
    }

    /// From the mark until the restore.
    pub fn is_out_of_service(&self) -> bool {
        self.drain.is_some() || !self.owed.is_empty() || self.node().is_some_and(Node::is_marked)
    }

    /// The pods that have been told to stop, and are not known to have done so.
    pub fn stopping_pods(&self) -> impl Iterator<Item = &Pod> {
        let items = self.drain.iter().flat_map(|drain| &drain.schedule.items);
        let stopping = items.filter(|(_, item)| item.stopping.is_some() && item.is_running());
        let pods = stopping.filter_map(|(uid, _)| self.view.pods.get(uid));
        pods.filter(|pod| matches!(pod.state, PodState::Stopping(_)))
    }

    fn exit_for(outcome: Outcome) -> Exit {
        match outcome {
            Outcome::Unclean => Exit::Unclean,
            Outcome::Clean | Outcome::Cancelled => Exit::Fine,
        }
    }
}
