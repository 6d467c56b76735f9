//! When an event is approved, which lets the cloud start it before its deadline.
//!
//! The event's `approve` setting must allow it, and the drain must have been clean and acked. It must
//! affect this VM alone, unless the controller says that all of its VMs have drained in their turn.
//!
//! `warning.rs` applies the setting to an event, and `warning/tracked.rs` applies the turn. The binary's
//! `cloud/azure/events.rs` says which events a person started, and which name other VMs.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::action::{Action, Step};
use crate::drain::Drain;
use crate::protocol::Outcome;
use crate::time::Moment;
use crate::warning::WarningSet;

const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Approvals {
    /// The events for which an approval has been sent, by lower-case id.
    attempts: BTreeMap<String, Attempt>,
    in_flight: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Attempt {
    Sent,
    RetryAt(Moment),
}

impl Approvals {
    /// Whether the drain has left nothing that the event could harm.
    pub fn are_earned_by(drain: &Drain, standalone: bool) -> bool {
        // A plain VM that stopped nothing may well be running something that it was not told of.
        let did_its_part = !(standalone && drain.had_nothing_to_stop());
        let is_clean = drain.outcome() == Some(Outcome::Clean) && drain.has_ack_if_required();
        is_clean
            && did_its_part
            && drain.all_items_ended()
            && !drain.warning().source.is_synthetic()
    }

    /// Approves each event that allows it. The drain must have earned that.
    pub fn poll(&mut self, step: &mut Step, warnings: &WarningSet) {
        for (event, warning) in warnings.draining_events() {
            if !event.may_approve {
                continue;
            }
            let key = warning.id.to_ascii_lowercase();
            let is_due = match self.attempts.get(&key) {
                None => true,
                Some(Attempt::RetryAt(at)) => step.reached(*at),
                Some(Attempt::Sent) => false,
            };
            if is_due {
                self.attempts.insert(key, Attempt::Sent);
                self.in_flight += 1;
                step.act(Action::Approve(warning.id.clone()));
            }
        }
    }

    pub fn on_answer(&mut self, now: Moment, id: &str, accepted: bool) {
        self.in_flight = self.in_flight.saturating_sub(1);
        if !accepted && let Some(attempt) = self.attempts.get_mut(&id.to_ascii_lowercase()) {
            *attempt = Attempt::RetryAt(now + RETRY);
        }
    }

    /// Forgets the events that no longer call for a drain, so that each is approved anew if it returns.
    pub fn forget_ended(&mut self, warnings: &WarningSet) {
        self.attempts.retain(|id, _| {
            let mut draining = warnings.draining_events();
            draining.any(|(_, warning)| warning.id.eq_ignore_ascii_case(id))
        });
    }

    pub fn any_in_flight(&self) -> bool {
        self.in_flight > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Approve, Settings};
    use crate::protocol::Reason;
    use crate::warning::{Timing, Warning, Warnings};

    fn terminate() -> Warning {
        let timing = Timing::Within(Duration::from_mins(5));
        Warning {
            can_approve: true,
            ..Warning::new("ID", Reason::Terminate, timing)
        }
    }

    #[test]
    fn the_policy_the_status_and_the_other_vms_can_each_forbid_an_approval() {
        assert!(Warning::allows_approval(&terminate(), Approve::Always));
        assert!(!Warning::allows_approval(&terminate(), Approve::User));
        assert!(Warning::allows_approval(
            &Warning {
                by_user: true,
                ..terminate()
            },
            Approve::User
        ));
        assert!(!Warning::allows_approval(
            &Warning {
                timing: Timing::Started,
                ..terminate()
            },
            Approve::Always
        ));
        assert!(!Warning::allows_approval(
            &Warning {
                can_approve: false,
                ..terminate()
            },
            Approve::Always
        ));
    }

    #[test]
    fn an_approval_is_sent_once_and_again_only_after_a_failure() {
        let settings = Settings::default();
        let mut warnings = WarningSet::default();
        let reply = Warnings {
            list: vec![terminate()],
            ..Warnings::default()
        };
        warnings.on_reply(Step::at(0).now, reply, &settings);
        warnings.active(&mut Step::at(0).alarm, &settings);
        let sends = |approvals: &mut Approvals, ms| {
            let mut step = Step::at(ms);
            approvals.poll(&mut step, &warnings);
            step.finish().actions == [Action::Approve("ID".into())]
        };
        let approvals = &mut Approvals::default();
        assert!(sends(approvals, 0) && !sends(approvals, 100));
        approvals.on_answer(Moment(100), "ID", false);
        assert!(!sends(approvals, 2099) && sends(approvals, 2100));
        approvals.on_answer(Moment(2200), "ID", true);
        assert!(!sends(approvals, 9000));
    }
}
