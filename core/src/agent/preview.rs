//! What a drain would do, for `plan` and for dry runs. A copy of the agent is run in an imagined world.

use std::time::Duration;

use super::AgentState;
use super::input::Input;
use super::options::Mode;
use crate::action::{Action, Observation, Step};
use crate::pod::{Answer, Verb};
use crate::protocol::Reason;
use crate::report::Report;
use crate::time::Now;
use crate::warning::{ActiveWarning, Shutdown, Timing, Warning, Warnings};

/// This is far more than any drain takes, which is a few polls for each phase and each pod.
const MAX_POLLS: usize = 100_000;

impl AgentState {
    /// What a warning for `reason` would do if it came at `now` with this much notice. There is no
    /// report if the settings ignore such a warning.
    pub fn preview_notice(&self, now: Now, reason: Reason, notice: Duration) -> Option<Report> {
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
        copy.into_preview(now)
    }

    /// Reports what a drain would do, whenever the active warnings change.
    pub(super) fn poll_dry_run(&mut self, step: &mut Step, warnings: Vec<ActiveWarning>) {
        let knows_the_pods = self.options.standalone || self.seen.pods_heard.is_some();
        if !knows_the_pods || warnings == self.previewed {
            return;
        }
        self.previewed = warnings;
        if !self.previewed.is_empty()
            && let Some(report) = self.clone().into_preview(step.now)
        {
            step.emit(Observation::Previewed(report.into()));
        }
    }

    /// Runs the slowest drain there can be, in which no ack comes and nothing finishes stopping.
    /// Apart from pacing, each start in the report is then the latest, if no pod comes or goes.
    fn into_preview(mut self, mut now: Now) -> Option<Report> {
        self.options.mode = Mode::Live;
        // With no Node there is no earlier drain to resume, and no ack.
        self.seen.node = None;
        self.seen.node_gone = false;
        for _ in 0..MAX_POLLS {
            let decisions = self.poll(now);
            let mut has_answered = false;
            for action in decisions.actions {
                if let Action::Evict(pod) = action {
                    let (uid, verb, answer) = (pod.uid, Verb::Evict, Answer::Accepted);
                    self.handle(now, Input::Answered { uid, verb, answer });
                    has_answered = true;
                }
            }
            let is_over = self.drain.is_some() && !self.is_draining();
            match decisions.wake {
                _ if has_answered => {}
                Some(wake) if !is_over => now = now.at(wake),
                _ => break,
            }
        }
        self.report()
    }
}
