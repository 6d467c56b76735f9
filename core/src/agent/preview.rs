//! What a drain would do, for `plan` and for dry runs. A copy of the agent is run in an imagined world.

use std::collections::BTreeMap;
use std::time::Duration;

use super::AgentState;
use super::input::Input;
use super::options::Mode;
use crate::action::{Action, Observation, Step};
use crate::pod::{Answer, Verb};
use crate::protocol::{PodAdvice, Reason};
use crate::report::Report;
use crate::time::{Moment, Now};
use crate::warning::{ActiveWarning, Shutdown, Timing, Warning, Warnings};

/// This is far more than any drain takes, which is a few polls for each phase and each pod.
const MAX_POLLS: usize = 100_000;

/// What the imagined controller and API server say of single pods, by UID.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assumptions {
    pub advice: BTreeMap<String, PodAdvice>,
    /// These pods' evictions are refused: for this long after the start, or else for good.
    pub refused: BTreeMap<String, Option<Duration>>,
}

impl Assumptions {
    fn answer(&self, uid: &str, elapsed: Duration) -> Answer {
        match self.refused.get(uid) {
            Some(until) if until.is_none_or(|until| elapsed < until) => {
                Answer::Refused("a PodDisruptionBudget would refuse it".into())
            }
            _ => Answer::Accepted,
        }
    }
}

impl AgentState {
    /// What a warning for `reason` would do if it came at `now` with this much notice. There is no
    /// report if the settings ignore such a warning.
    pub fn preview_notice(&self, now: Now, reason: Reason, notice: Duration) -> Option<Report> {
        self.preview_assuming(now, reason, notice, &Assumptions::default())
    }

    /// The same, in a cluster that holds or refuses some of the pods.
    pub fn preview_assuming(
        &self,
        now: Now,
        reason: Reason,
        notice: Duration,
        assumed: &Assumptions,
    ) -> Option<Report> {
        let deadline = now.at(now.mono + notice);
        let input = if reason == Reason::Shutdown {
            Input::Shutdown(Shutdown::Pending(deadline.mono))
        } else {
            Input::Warnings(Warnings {
                list: vec![Warning::new("preview", reason, Timing::At(deadline.wall))],
                ..Warnings::default()
            })
        };
        let mut copy = self.clone();
        copy.handle(now, input);
        copy.into_preview(now, assumed)
    }

    /// Reports what a drain would do, whenever the active warnings change.
    pub(super) fn poll_dry_run(&mut self, step: &mut Step, warnings: Vec<ActiveWarning>) {
        let knows_the_pods = self.options.standalone || self.seen.pods_heard.is_some();
        if !knows_the_pods || warnings == self.previewed {
            return;
        }
        self.previewed = warnings;
        if !self.previewed.is_empty()
            && let Some(report) = self.clone().into_preview(step.now, &Assumptions::default())
        {
            step.emit(Observation::Previewed(report.into()));
        }
    }

    /// Runs the slowest drain there can be, in which no ack comes and nothing finishes stopping.
    /// Apart from pacing, each start in the report is then the latest, if no pod comes or goes.
    fn into_preview(mut self, mut now: Now, assumed: &Assumptions) -> Option<Report> {
        self.options.mode = Mode::Live;
        // With no Node there is no earlier drain to resume, and no ack.
        self.seen.node = None;
        self.seen.node_gone = false;
        let mut start = None;
        for _ in 0..MAX_POLLS {
            self.assume_advice(now, assumed);
            let decisions = self.poll(now);
            if self.drain.is_some() {
                start.get_or_insert(now.mono);
            }
            let elapsed = now.mono.since(start.unwrap_or(now.mono));
            let mut has_answered = false;
            for action in decisions.actions {
                let (verb, answer, uid) = match action {
                    Action::Evict(pod) => (Verb::Evict, assumed.answer(&pod.uid, elapsed), pod.uid),
                    Action::Delete(pod) => (Verb::Delete, Answer::Accepted, pod.uid),
                    _ => continue,
                };
                self.handle(now, Input::Answered { uid, verb, answer });
                has_answered = true;
            }
            let is_over = self.drain.is_some() && !self.is_draining();
            let advice_comes = self.assume_advice(now, assumed);
            match decisions.wake.into_iter().chain(advice_comes).min() {
                _ if has_answered => {}
                Some(wake) if !is_over => now = now.at(wake),
                _ => break,
            }
        }
        self.report()
    }

    fn assume_advice(&mut self, now: Now, assumed: &Assumptions) -> Option<Moment> {
        let drain = self.drain.as_mut().filter(|_| !assumed.advice.is_empty())?;
        drain.assume_advice(now.mono, &assumed.advice)
    }
}
