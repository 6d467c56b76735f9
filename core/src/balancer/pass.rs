//! What the resource groups, load balancers and pools share during one pass of the reconciler.

use std::collections::BTreeMap;

use super::ack::Evidence;
use super::calls::{Call, Output};
use super::members::Cluster;
use crate::reconciler::Ticket;
use crate::time::{Alarm, Moment};

pub struct Pass<'p, 'c> {
    pub cluster: &'p Cluster<'c>,
    pub alarm: &'p mut Alarm,
    /// The evidence for each marked node's ack, by node name. A follower gathers none.
    pub evidence: BTreeMap<&'c str, Evidence<'c>>,
    pub out: &'p mut Vec<Output>,
    /// A follower reads, so that it is ready to take over, but never writes.
    pub leading: bool,
    /// Whatever was read before this ticket has to be read again.
    pub latest_mark: Ticket,
    /// Writes wait until then, so that a wave of marks can share one.
    pub batch_until: Moment,
    pub tickets: &'p mut Ticket,
}

impl Pass<'_, '_> {
    /// Sends a call to Resource Manager, and returns the ticket that its reply will carry.
    pub fn call(&mut self, call: Call) -> Ticket {
        let ticket = self.tickets.advance();
        self.out.push(Output::Call(ticket, call));
        ticket
    }
}
