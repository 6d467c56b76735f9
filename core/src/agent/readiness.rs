//! Keeps each pod's readiness as the drain wants it: out of its endpoints while it is withdrawn, and
//! otherwise in them, with the gate `lastcall/serving` open.
//!
//! The pods' own conditions are the only record, so a new agent undoes what an earlier one withdrew.

use std::collections::BTreeMap;
use std::time::Duration;

use super::AgentState;
use crate::action::{Action, Observation, Step};
use crate::pod::{Answer, Pod, PodState};
use crate::readiness::{Change, Gate, ReadinessWrite};
use crate::time::Moment;

/// How long a write has to show in the watch, or an error to pass, before the write is repeated.
const REPEAT_AFTER: Duration = Duration::from_secs(1);
/// Someone has to change a role or a policy before a refused write can work.
const REPEAT_REFUSED_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct ReadinessWriter {
    /// The last write to each pod that has yet to show its effect, by UID.
    writes: BTreeMap<String, Write>,
    has_reported_refusal: bool,
}

#[derive(Clone, Copy, Debug)]
struct Write {
    change: Change,
    /// A write that is still in flight has none.
    repeat_at: Option<Moment>,
}

impl ReadinessWriter {
    fn poll(&mut self, step: &mut Step, pod: &Pod, needed: Option<Change>) {
        // A second write could overtake the first, so it waits for the answer.
        let has_to_wait = self.writes.get(&pod.uid).is_some_and(|last| {
            last.repeat_at
                .is_none_or(|at| needed == Some(last.change) && !step.reached(at))
        });
        if has_to_wait {
            return;
        }
        let Some(change) = needed else {
            self.writes.remove(&pod.uid);
            return;
        };
        let repeat_at = None;
        self.writes
            .insert(pod.uid.clone(), Write { change, repeat_at });
        step.act(Action::SetReadiness(ReadinessWrite {
            uid: pod.uid.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            change,
        }));
    }
}

/// The write that would put the pod where it should be, if it is not there.
fn needed_change(pod: &Pod, should_be_out: bool, may_give_back: bool) -> Option<Change> {
    let is_out = !pod.ready;
    match pod.readiness.gate {
        _ if pod.state != PodState::Running => None,
        Gate::Undeclared if should_be_out => pod.ready.then_some(Change::MakeUnready),
        Gate::Closed if should_be_out && is_out => None,
        _ if should_be_out => Some(Change::CloseGate),
        Gate::Unset => Some(Change::OpenGate),
        Gate::Closed => may_give_back.then_some(Change::OpenGate),
        Gate::Undeclared if may_give_back && pod.readiness.made_unready => Some(Change::MakeReady),
        Gate::Undeclared | Gate::Open => None,
    }
}

impl AgentState {
    pub(super) fn write_readiness(&mut self, step: &mut Step) {
        // Under a notice that is not its own, the agent cannot tell why a pod is out.
        let knows_the_node = self.seen.node.is_some() || self.seen.node_gone;
        let is_in_service =
            knows_the_node && (self.seen.notice()).is_none_or(|n| self.is_last_drain(n));
        let may_give_back = is_in_service || (self.drain.is_some() && knows_the_node);
        let pods = &self.seen.pods;
        self.readiness
            .writes
            .retain(|uid, _| pods.contains_key(uid));
        for pod in pods.values() {
            let should_be_out =
                (self.drain.as_ref()).is_some_and(|d| d.withdrawals.includes(&pod.uid));
            let needed = needed_change(pod, should_be_out, may_give_back);
            self.readiness.poll(step, pod, needed);
        }
    }

    pub(super) fn on_readiness_written(&mut self, now: Moment, uid: &str, answer: Answer) {
        let Some(write) = self.readiness.writes.get_mut(uid) else {
            return;
        };
        let Answer::Refused(why) = answer else {
            write.repeat_at = Some(now + REPEAT_AFTER);
            return;
        };
        write.repeat_at = Some(now + REPEAT_REFUSED_AFTER);
        match write.change {
            // The policy refuses this if the kubelet has written since, and then nothing is left to undo.
            Change::MakeReady => return,
            Change::MakeUnready | Change::CloseGate => {
                self.tell_drain(|drain| drain.withdrawals.abandon(uid));
            }
            Change::OpenGate => {}
        }
        if !std::mem::replace(&mut self.readiness.has_reported_refusal, true) {
            self.observations.push(Observation::ReadinessRefused(why));
        }
    }
}
