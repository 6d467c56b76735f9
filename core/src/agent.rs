//! Every decision of the agent.
//!
//! Give [`AgentState::handle`] each [`Input`] as it happens. Then call [`AgentState::poll`], carry
//! out the actions that it returns, and poll again after the next input or at the time that it names.
//!
//! The files here hold the rules that outlast one drain. The rules within a drain are in `drain`.

mod advisory;
mod approval;
mod back_in_service;
mod coming_events;
mod draining;
mod exit;
mod going_early;
mod input;
mod lock;
mod marks;
mod node_changes;
mod options;
mod power_off;
mod preview;
mod readiness;

mod resume;
mod status;
mod synthetic;
mod undo;
mod undoing;

use std::sync::Arc;

use self::advisory::Advisory;
use self::approval::Approvals;
use self::coming_events::Announcer;
use self::exit::{PendingExit, Unfinished};
pub use self::input::{Input, UndoResult, WriteError};
use self::lock::ShutdownLock;
use self::marks::MarkWriter;
pub use self::options::{AgentOptions, Mode};
use self::power_off::PowerOff;
pub use self::preview::Assumptions;
use self::readiness::ReadinessWriter;
use self::synthetic::SyntheticWarning;
use self::undo::UndoStack;
use crate::action::{Decisions, Exit, Observation, Step};
use crate::config::Settings;
use crate::drain::{Drain, Observed, RequestLimit};
use crate::protocol::Notice;
use crate::task::{Task, tasks};
use crate::time::{Moment, Now};
use crate::warning::{ActiveWarning, WarningSet, recall_coming};

#[derive(Clone, Debug)]
pub struct AgentState {
    options: AgentOptions,
    random: fastrand::Rng,
    settings: Arc<Settings>,
    /// Settings that are waiting for the node to be back in service.
    next_settings: Option<Arc<Settings>>,
    seen: Observed,

    warnings: WarningSet,
    synthetic: SyntheticWarning,
    advisory: Advisory,
    /// The controller lets this node act on an advisory.
    has_advisory_turn: bool,
    /// The id and the event ids of the last foreign notice whose warnings were recalled.
    recalled: Option<(String, Vec<String>)>,
    /// The warnings that a dry run last reported on.
    previewed: Vec<ActiveWarning>,

    drain: Option<Drain>,
    /// The final notice of the drain before this one.
    last_drain: Option<Notice>,

    marks: MarkWriter,
    readiness: ReadinessWriter,
    announcer: Announcer,
    request_limit: RequestLimit,
    undo: UndoStack,
    lock: ShutdownLock,
    approvals: Approvals,
    power_off: PowerOff,
    exit: PendingExit,
    /// What the inputs gave rise to, until the next poll emits it.
    observations: Vec<Observation>,
}

impl AgentState {
    pub fn new(options: AgentOptions, settings: Arc<Settings>) -> Self {
        Self {
            random: fastrand::Rng::with_seed(options.seed),
            options,
            settings,
            next_settings: None,
            seen: Observed::default(),
            warnings: WarningSet::default(),
            synthetic: SyntheticWarning::default(),
            advisory: Advisory::None,
            has_advisory_turn: false,
            recalled: None,
            previewed: Vec::new(),
            drain: None,
            last_drain: None,
            marks: MarkWriter::default(),
            readiness: ReadinessWriter::default(),
            announcer: Announcer::default(),
            request_limit: RequestLimit::default(),
            undo: UndoStack::default(),
            lock: ShutdownLock::default(),
            approvals: Approvals::default(),
            power_off: PowerOff::default(),
            exit: PendingExit::default(),
            observations: Vec::new(),
        }
    }

    /// Takes in one input. Nothing is decided until the next poll.
    pub fn handle(&mut self, now: Now, input: Input) {
        match input {
            Input::Settings(settings) => {
                self.next_settings = Some(settings);
                self.apply_settings();
            }
            Input::Warnings(reply) => {
                if let Some(wall) = reply.server_time {
                    self.seen.cloud_time = Some(Now { wall, ..now });
                }
                self.warnings.on_reply(now, reply, &self.settings);
                self.approvals.forget_ended(&self.warnings);
            }
            Input::Shutdown(shutdown) => {
                self.warnings.on_shutdown(now, shutdown);
                self.lock.on_shutdown(shutdown);
            }
            Input::Simulate { reason, notice } => {
                self.synthetic.start_simulation(now, reason, notice);
            }
            Input::Stop { at_once } => self.on_stop(now.mono, at_once),

            Input::NodeListed(node) => self.set_node(now, node),
            Input::Node(node) => self.on_node(now, node),
            Input::NodeInPlaceOf { uid, found } => self.on_node_found(now, &uid, found),
            Input::Written(result) => {
                let observation = self.marks.on_written(now.mono, result.as_ref().err());
                self.observations.extend(observation);
                if let Ok(node) = result {
                    self.on_node_found(now, &node.uid.clone(), Some(node));
                }
            }
            Input::Announced(result) => {
                let observation = self.announcer.on_written(now.mono, result.as_ref().err());
                self.observations.extend(observation);
                if let Ok(node) = result {
                    self.on_node_found(now, &node.uid.clone(), Some(node));
                }
            }

            Input::PodsListed(pods) => {
                self.seen.pods = pods.into_iter().map(|pod| (pod.uid.clone(), pod)).collect();
                self.seen.pods_heard = Some(now.mono);
                self.seen.pods_error = None;
            }
            Input::Pod(pod) => {
                self.seen.pods_heard = Some(now.mono);
                self.seen.pods.insert(pod.uid.clone(), pod);
            }
            Input::PodDeleted(pod) => {
                self.seen.pods_heard = Some(now.mono);
                self.seen.pods.remove(&pod.uid);
                self.tell_drain(|drain| drain.on_pod_deleted(now.mono, &pod));
            }
            Input::PodsUnknown(error) => self.seen.pods_error = Some(error),
            Input::PodExited(uid) => {
                self.tell_drain(|drain| drain.on_processes_exited(now.mono, &uid));
            }
            Input::Serving(services) => self.seen.serving = Some(services),
            Input::Pdbs(pdbs) => self.seen.pdbs = Some(pdbs),
            Input::Claim { claim, handle } => {
                self.seen.claims.insert(claim, handle);
            }
            Input::Answered { uid, verb, answer } => {
                self.request_limit.on_answer(&uid, verb);
                self.tell_drain(|drain| drain.on_answer(now.mono, &uid, verb, answer));
            }
            Input::ReadinessWritten { uid, answer } => {
                self.on_readiness_written(now.mono, &uid, answer);
            }

            Input::UnitTimeout { unit, limit } => {
                self.seen.unit_timeouts.insert(unit, limit);
            }
            Input::TaskEnded { name, ending, note } => {
                if self.undo.on_task_ended(&name, ending) {
                    let note = note.as_deref();
                    self.tell_drain(|drain| drain.on_task_ended(now.mono, &name, ending, note));
                }
            }
            Input::DependentsFound { unit, dependents } => {
                self.undo.on_dependents_found(&unit, dependents);
            }
            Input::JournalRead { journal, is_own } => self.undo.on_journal_read(journal, is_own),
            Input::UndoEnded { result, .. } => self.on_undo_ended(now.mono, result),
            Input::ApprovalEnded { id, accepted } => {
                self.approvals.on_answer(now.mono, &id, accepted);
            }
        }
    }

    /// Decides what is due at `now`.
    pub fn poll(&mut self, now: Now) -> Decisions {
        let mut step = Step::new(now);
        let changes = self.warnings.take_changes().into_iter();
        for observation in self
            .observations
            .drain(..)
            .chain(changes.map(Observation::Warning))
        {
            step.emit(observation);
        }
        self.apply_settings();
        self.request_limit.cancel_moot(&mut step, &self.seen);

        if let Some(shown) = self.seen.node.as_ref().and_then(|node| node.events.get()) {
            recall_coming(&mut self.warnings, self.seen.cloud_now(now), shown);
        }
        self.follow_turn(&mut step);
        let warnings = self.active_warnings(&mut step);
        if self.options.mode == Mode::DryRun {
            self.poll_dry_run(&mut step, warnings);
        } else {
            self.poll_drain(&mut step, &warnings);
            // A simulation ends its own warning, so the warnings are read again.
            if self.active_warnings(&mut step).is_empty() {
                self.end_drain(&mut step);
                self.restore(&mut step);
            }
            self.write_readiness(&mut step);
        }

        self.announce(&mut step);

        let is_draining = self.has_work_to_finish();
        self.lock
            .poll(&mut step, &self.warnings, &self.settings, is_draining);
        let unfinished = self.unfinished();
        self.exit.poll(&mut step, self.options.mode, unfinished);
        step.finish()
    }

    fn apply_settings(&mut self) {
        let is_idle = self.drain.is_none() && !self.undo.has_untried();
        if let Some(settings) = self.next_settings.take_if(|_| is_idle) {
            self.settings = settings;
            self.undo.retry_now();
        }
    }

    /// The real warnings that call for a drain, or else the synthetic one.
    fn active_warnings(&mut self, step: &mut Step) -> Vec<ActiveWarning> {
        let mut warnings = self.warnings.active(&mut step.alarm, &self.settings);
        warnings.extend(self.active_advisory(step, &warnings));
        let drain_is_real = matches!(&self.drain, Some(d) if !d.warning().source.is_synthetic());
        if drain_is_real || !warnings.is_empty() {
            self.synthetic.end();
        }
        warnings.extend(self.synthetic.active(step, &self.settings));
        warnings
    }

    fn tell_drain(&mut self, tell: impl FnOnce(&mut Drain)) {
        if let Some(drain) = &mut self.drain {
            tell(drain);
        }
    }

    /// The units and commands that this agent may run.
    fn tasks(&self) -> Vec<Task> {
        if self.options.runs_tasks() {
            tasks(&self.settings)
        } else {
            Vec::new()
        }
    }

    fn is_last_drain(&self, notice: &Notice) -> bool {
        matches!(&self.last_drain, Some(last) if last.id == notice.id)
    }

    fn on_stop(&mut self, now: Moment, at_once: bool) {
        self.exit.request(Exit::Fine);
        if self.options.mode == Mode::Simulation && self.synthetic.source().is_some() {
            self.synthetic.end();
            self.exit.request(Exit::Unclean);
        }
        if at_once {
            self.exit.request_at_once(now);
        }
    }

    /// Preparing for an advisory has no end of its own, so neither an exit nor a shutdown waits for it.
    fn has_work_to_finish(&self) -> bool {
        self.is_draining() && !self.drain.as_ref().is_some_and(Drain::only_prepares)
    }

    fn unfinished(&self) -> Unfinished {
        let write = if self.options.mode == Mode::Simulation {
            let is_marked = self.seen.notice().is_some_and(|n| self.is_last_drain(n));
            self.marks.is_busy() || (is_marked && !self.undo.only_failures_remain())
        } else {
            self.drain.is_some() && self.marks.is_behind()
        };
        Unfinished {
            work: self.has_work_to_finish() || (self.drain.is_none() && self.undo.is_busy()),
            write,
            approval: self.approvals.any_in_flight(),
        }
    }
}
