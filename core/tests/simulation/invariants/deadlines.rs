//! The deadlines that an agent may believe in, given how old and how exact its news is.

use lastcall_core::config::EventAction;
use lastcall_core::protocol::Reason;

use crate::agent::Agent;
use crate::vm::Threat;
use crate::world::{World, ms};

/// A reply's `Date` has whole seconds, so an event's deadline can seem this much earlier than it is.
pub const DATE: u64 = 1000;
/// A reply that was slow to arrive can make an event's deadline seem this much later than it is.
pub const SLOW_REPLY: u64 = 3100;

impl World {
    pub(super) fn running_agent(&self, vm: usize) -> &Agent {
        self.vms[vm].agent.as_ref().unwrap()
    }

    /// The threats that call for a drain, or did when the agent last had news.
    pub(super) fn believed_threats(&self, vm: usize) -> impl Iterator<Item = &Threat> {
        let told = &self.running_agent(vm).told;
        self.vms[vm].threats.iter().filter(|threat| {
            let as_of = match threat.event {
                Some(_) => told.imds_as_of,
                None => told.logind_as_of,
            };
            self.settings.events.policy(threat.reason).action == EventAction::Drain
                && threat.reason != Reason::Unknown
                && threat.over.is_none_or(|at| at >= as_of)
        })
    }

    /// The earliest time at which the agent can believe that this threat's time is up.
    pub(super) fn end_of(&self, threat: &Threat) -> u64 {
        let doubt = threat.event.as_ref().map_or(0, |_| DATE);
        let early_by = ms(self.settings.margin) + doubt;
        threat.deadline.saturating_sub(early_by)
    }

    /// Whether the time of a threat that `counts` may be up within `span` from now.
    pub(super) fn ends_within(
        &self,
        vm: usize,
        span: u64,
        counts: impl Fn(&Threat) -> bool,
    ) -> bool {
        self.believed_threats(vm)
            .any(|threat| counts(threat) && self.end_of(threat) <= self.now + span)
    }

    /// Whether more than `span` is left before every deadline. A rehearsal's deadline depends on the
    /// VM's clock, so it promises no time at all.
    pub(super) fn has_time(&self, vm: usize, span: u64) -> bool {
        !self.ends_within(vm, span, |_| true) && !self.running_agent(vm).is_rehearsing()
    }
}
