//! One poll of the agent while a warning calls for a drain, and the drain's start and end.

use super::approval::Approvals;
use super::options::Mode;
use super::power_off::PowerOff;
use super::{AgentState, synthetic};
use crate::action::{Action, Exit, Observation, Step};
use crate::drain::Drain;
use crate::protocol::{self, Marks, Outcome, Source};
use crate::warning::ActiveWarning;

impl AgentState {
    pub(super) fn poll_drain(&mut self, step: &mut Step, warnings: &[ActiveWarning]) {
        let Some(first) = warnings.first() else {
            return;
        };
        if self.options.mode == Mode::Simulation && self.give_way(step) {
            return;
        }
        let mut drain = self.plan_drain(step, first, warnings);
        let finished_before = drain.finished_at();
        let marked = self.marks.is_confirmed();
        let started = drain.poll(step, &self.seen, &mut self.request_limit, marked);
        let is_over = drain.outcome().is_some();
        let has_just_finished = is_over && drain.finished_at() != finished_before;
        let earns_approval = Approvals::are_earned_by(&drain, self.options.standalone);
        self.drain = Some(drain);
        self.record_tasks(&started);

        self.mark(step);
        if has_just_finished {
            self.on_finished(step);
        }
        if earns_approval {
            self.approvals.poll(step, &self.warnings);
        }
        if is_over && self.warnings.shutdown().is_none() {
            self.power_off.poll(step, warnings, &self.settings);
        }
    }

    /// Takes the drain under way, or begins one, and fits it to the warnings.
    fn plan_drain(
        &mut self,
        step: &mut Step,
        first: &ActiveWarning,
        warnings: &[ActiveWarning],
    ) -> Drain {
        let now = step.now.mono;
        let mut is_new = self.drain.is_none();
        let mut drain = self.drain.take().unwrap_or_else(|| self.begin(step, first));
        if drain.warning().source.is_synthetic() && !first.source.is_synthetic() {
            drain.make_real(protocol::new_id(&mut self.random), now, first);
            self.marks.unconfirm();
            is_new = true;
        }
        let resumed = self.resume(step, &mut drain, warnings);
        let has_new_deadline = drain.replan(step, warnings);
        let left = drain.warning().deadline.mono.since(now);
        if has_new_deadline && !is_new {
            let reason = drain.warning().reason;
            step.emit(Observation::DeadlineChanged { reason, left });
        }
        if is_new || resumed {
            let outline = drain.outline(&self.options.boot_id, None, self.undo.names());
            step.emit(Observation::DrainStarted {
                notice: drain.with_items(outline, &self.seen).into(),
                left,
                resumed,
            });
        }
        drain
    }

    fn begin(&mut self, step: &Step, first: &ActiveWarning) -> Drain {
        self.seen.pdbs = None;
        self.seen.claims.clear();
        self.marks.reset();
        let mut drain = Drain::new(
            protocol::new_id(&mut self.random),
            step.now.mono,
            first,
            self.settings.clone(),
            self.tasks(),
            self.options.standalone,
        );
        drain.expires = synthetic::expiry(first);
        drain
    }

    /// A simulation never replaces another notice, and stops when one replaces its own.
    fn give_way(&mut self, step: &mut Step) -> bool {
        let own_id = self.drain.as_ref().map(|drain| &drain.id);
        let on_node = self.seen.notice();
        let Some(other) = on_node.filter(|n| Some(&n.id) != own_id && !n.is_expired(step.now.wall))
        else {
            return false;
        };
        step.emit(Observation::GaveWay(other.clone().into()));
        step.act(Action::AbortTasks);
        // The writer of the other notice has also taken over what there is to undo.
        self.undo.clear();
        self.synthetic.end();
        self.drain = None;
        self.exit.request(Exit::Unclean);
        true
    }

    fn mark(&mut self, step: &mut Step) {
        let (Some(node), Some(drain), Some(outline)) =
            (&self.seen.node, &self.drain, self.outline())
        else {
            return;
        };
        let marks = Marks {
            cordon: !self.options.standalone,
            ..self.settings.marks()
        };
        let with_items = |outline| drain.with_items(outline, &self.seen);
        self.marks.mark(step, node, outline, with_items, marks);
    }

    fn on_finished(&mut self, step: &mut Step) {
        let Some(report) = self.report() else { return };
        if self.options.mode == Mode::Simulation || self.exit.is_requested() {
            self.exit.request(match report.outcome() {
                Some(Outcome::Clean | Outcome::Cancelled) => Exit::Fine,
                Some(Outcome::Unclean) | None => Exit::Unclean,
            });
            if self.synthetic.source() == Some(Source::Simulation) {
                self.synthetic.end();
            }
        }
        if !self.drain.as_ref().is_some_and(Drain::outcome_is_inherited) {
            step.emit(Observation::DrainFinished(report.into()));
        }
    }

    /// Puts the drain away, once no warning calls for it.
    pub(super) fn end_drain(&mut self, step: &mut Step) {
        let Some(drain) = &mut self.drain else { return };
        if drain.outcome().is_none() {
            drain.cancel(step.now.mono);
            self.on_finished(step);
        }
        step.act(Action::AbortTasks);
        self.last_drain = self.notice();
        self.drain = None;
        self.power_off = PowerOff::default();
    }
}
