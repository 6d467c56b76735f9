//! The wait for the ack, by which the controller says that the node is out of its load balancers.

use super::observed::Observed;
use crate::action::{Observation, Step};
use crate::config::{LoadBalancerMode, Settings};
use crate::protocol::{Ack, AckResult};
use crate::time::Moment;

#[derive(Clone, Debug)]
pub struct AckWait {
    required: bool,
    /// The ack for this drain, and when the agent saw it.
    received: Option<(Ack, Moment)>,
    /// The same, as an earlier agent recorded it.
    inherited: Option<(AckResult, Moment)>,
}

impl AckWait {
    /// A plain VM has no controller, so it expects an ack only from its own load balancer code.
    pub fn new(settings: &Settings, standalone: bool) -> Self {
        let balanced = settings.load_balancer.mode == LoadBalancerMode::AdminState;
        Self {
            required: settings.ack.required && (balanced || !standalone),
            received: None,
            inherited: None,
        }
    }

    pub fn resume(&mut self, recorded: Option<(AckResult, Moment)>) {
        self.inherited = recorded;
    }

    /// Waits for a new ack, since the drain has a new id.
    pub fn reset(&mut self) {
        self.received = None;
        self.inherited = None;
    }

    pub fn is_required(&self) -> bool {
        self.required
    }

    pub fn received(&self) -> Option<&(Ack, Moment)> {
        self.received.as_ref()
    }

    /// No ack can come for a Node that has been deleted.
    pub fn is_pending(&self, seen: &Observed) -> bool {
        self.required && self.received.is_none() && !seen.node_gone
    }

    /// Looks for the ack of the drain with this id and start. Returns whether its result is new.
    pub fn poll(&mut self, step: &mut Step, seen: &Observed, id: &str, start: Moment) -> bool {
        let on_node = seen.node.as_ref().and_then(|node| node.ack.get());
        let Some(ack) = on_node.filter(|ack| ack.id == id) else {
            return false;
        };
        if matches!(&self.received, Some((known, _)) if known.result == ack.result) {
            return false;
        }
        let at = match self.inherited.take() {
            Some((result, at)) if result == ack.result => at,
            _ => {
                step.emit(Observation::Acked {
                    result: ack.result,
                    after: step.now.mono.since(start),
                });
                step.now.mono
            }
        };
        self.received = Some((ack.clone(), at));
        true
    }
}
