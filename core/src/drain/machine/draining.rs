//! The machine while a notice is live.

use std::time::Duration;

use super::{Machine, Mode};
use crate::drain::notices::Live;
use crate::drain::run::Drain;
use crate::drain::{Action, Exit, News, Report, Step, TaskKind};
use crate::protocol::{self, Marks, Node, Notice, Reason, Source};

/// How long after its deadline a made-up notice may be cleared by anyone.
const MADE_UP_LINGER: Duration = Duration::from_secs(60);

impl Machine {
    pub(super) fn drive(&mut self, step: &mut Step, first: &Live, live: &[Live]) {
        if self.me.mode == Mode::Simulation && self.give_way(step) {
            return;
        }
        let (mut drain, mut begun) = match self.drain.take() {
            Some(drain) => (drain, false),
            None => (self.begin(step, first), true),
        };
        if drain.ruling.source.is_made_up() && !first.source.is_made_up() {
            drain.begin_anew(protocol::new_id(&mut self.random), step.now, first);
            begun = true;
        }
        let resumed = self.take_over(&mut drain, live);
        let told = step.actions.len();
        drain.replan(step, live);
        if begun {
            step.actions.truncate(told);
        }
        if begun || resumed {
            step.tell(News::Started {
                notice: drain.fill(drain.outline(&self.me, None, &self.owed)).into(),
                left: drain.ruling.deadline.mono.since(step.now.mono),
                resumed,
            });
        }
        let finished_at = |drain: &Drain| drain.finished.as_ref().map(|finish| finish.at);
        let before = finished_at(&drain);
        drain.poll(step, &self.view);
        let just_finished = finished_at(&drain).is_some_and(|at| Some(at) != before);
        self.drain = Some(drain);

        self.owe_tasks(step);
        self.mark(step);
        if just_finished {
            self.on_finished(step);
        }
        self.approve(step);
        self.power_off(step, live);
    }

    fn begin(&mut self, step: &Step, first: &Live) -> Drain {
        (self.view.budgets, self.view.claims) = Default::default();
        self.writer.reset();
        let id = protocol::new_id(&mut self.random);
        let mut drain = Drain::new(id, step.now, first, self.settings.clone(), &self.me);
        // A rehearsal keeps its own expiry if its notice is still there to be taken over.
        if first.source.is_made_up() {
            drain.expires = Some(first.deadline.at(first.deadline.mono + MADE_UP_LINGER).wall);
        }
        drain
    }

    /// Until its own notice is on the Node, a drain may turn out to be the one that is there.
    /// Returns whether it carries on an earlier agent's work.
    fn take_over(&mut self, drain: &mut Drain, live: &[Live]) -> bool {
        let Some(notice) = self.view.notice().filter(|n| n.id != drain.id).cloned() else {
            return false;
        };
        self.inherit_tasks(&notice);
        let finished_with = self.last.as_ref().is_some_and(|last| last.id == notice.id);
        // Resuming a notice that is being removed would make its removal look like a person's.
        if drain.marked.is_some() || finished_with || self.writer.is_restoring() {
            return false;
        }
        let same = match notice.source {
            Source::Rehearsal => drain.ruling.source == Source::Rehearsal,
            Source::NodeEvent => !drain.ruling.source.is_made_up(),
            _ => self.is_this_boot(&notice) && live.iter().any(|live| answers(&notice, live)),
        };
        if !same {
            return false;
        }
        drain.id = notice.id.clone();
        drain.expires = notice
            .expires
            .filter(|_| notice.source == Source::Rehearsal);
        let resumed = self.is_this_boot(&notice);
        if resumed {
            drain.resume(&notice);
            self.own_marks = notice.added;
            drain.marked = self.node().map(Node::version);
        }
        resumed
    }

    /// A simulation never replaces another notice, and stops when one replaces it.
    fn give_way(&mut self, step: &mut Step) -> bool {
        let own_id = self.drain.as_ref().map(|drain| &drain.id);
        let other = (self.view.notice())
            .filter(|notice| Some(&notice.id) != own_id && !notice.is_expired(step.now.wall));
        let Some(other) = other else { return false };
        step.tell(News::GaveWay(other.clone().into()));
        step.act(Action::AbortTasks);
        // The notice that took over also took over what there is to undo.
        self.owed.clear();
        (self.made_up, self.drain, self.leaving) = (None, None, Some(Exit::Unclean));
        true
    }

    fn owe_tasks(&mut self, step: &Step) {
        for action in &step.actions {
            let Action::Run(task, _) = action else {
                continue;
            };
            self.running.push(task.name.clone());
            if task.can_be_undone() && !self.owed.contains(&task.name) {
                self.owed.push(task.name.clone());
                if task.kind == TaskKind::Unit {
                    self.owed_if_active.push(task.name.clone());
                }
            }
        }
    }

    fn mark(&mut self, step: &mut Step) {
        let (Some(node), false) = (&self.view.node, self.writer.is_busy()) else {
            return;
        };
        let marks = Marks {
            cordon: !self.me.standalone,
            taint: self.settings.taint,
            extra_labels: self.settings.extra_labels.clone(),
        };
        if let Some((drain, outline)) = self.drain.as_ref().zip(self.outline()) {
            let mended = self.with_lost_notice(&outline);
            let node = mended.as_ref().unwrap_or(node);
            (self.writer).mark(step, node, outline, |outline| drain.fill(outline), marks);
        }
    }

    pub(in crate::drain) fn report(&self) -> Option<Report> {
        Some(self.drain.as_ref()?.report(self.notice()?, &self.view))
    }

    pub(super) fn on_finished(&mut self, step: &mut Step) {
        let Some(report) = self.report() else { return };
        if self.me.mode == Mode::Simulation || self.leaving.is_some() {
            let exit = report.outcome().map_or(Exit::Unclean, Self::exit_for);
            self.leaving = self.leaving.filter(|e| *e == Exit::Unclean).or(Some(exit));
            self.made_up
                .take_if(|(live, _)| live.source == Source::Simulation);
        }
        if !self.drain.as_ref().is_some_and(Drain::had_finished) {
            step.tell(News::Finished(report.into()));
        }
    }

    fn power_off(&mut self, step: &mut Step, live: &[Live]) {
        let preempts = |n: &Live| (n.source, n.reason) == (Source::Imds, Reason::SpotEviction);
        let wanted = self.settings.power_off && live.iter().any(preempts);
        let going_down = self.powered_off || self.notices.shutdown().is_some();
        if wanted && !self.is_draining() && !going_down {
            self.powered_off = true;
            step.act(Action::PowerOff);
        }
    }

    fn approve(&mut self, step: &mut Step) {
        let allowed = self.drain.as_ref().is_some_and(Drain::allows_approval);
        if let Some(vm) = self.vm_name().filter(|_| allowed) {
            let before = step.actions.len();
            self.notices.approve(step, &vm, &self.settings);
            self.approving += step.actions.len() - before;
        }
    }

    pub(super) fn foresee(&mut self, step: &mut Step, live: Vec<Live>) {
        let informed = self.me.standalone || self.view.pods_heard.is_some();
        if informed && live != self.foreseen {
            self.foreseen = live;
            let preview = self.preview(step.now).filter(|_| !self.foreseen.is_empty());
            step.actions
                .extend(preview.map(|report| Action::Tell(News::Foreseen(report.into()))));
        }
    }
}

/// Whether `notice` was written in answer to `live`.
fn answers(notice: &Notice, live: &Live) -> bool {
    let listed = |id: &String| {
        notice
            .event_ids
            .iter()
            .any(|known| known.eq_ignore_ascii_case(id))
    };
    match live.source {
        Source::Logind => {
            (notice.monotonic).is_some_and(|clock| clock.shutdown_ms >= Some(live.deadline.mono.0))
        }
        _ => live.event_id.as_ref().is_some_and(listed),
    }
}
