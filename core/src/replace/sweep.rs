//! Looks once through the whole cluster for released pods, at the start of each term as leader.
//!
//! An earlier leader may have crashed between a release and its note on the Node, or the Node may have
//! been deleted while nobody led.

use std::time::Duration;

use super::messages::{Output, Request};
use crate::reconciler::Ticket;
use crate::time::{Alarm, Moment};

/// A drain that is under way goes first. A former leader's last writes also land within this time.
const AFTER_ELECTION: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default)]
pub enum Sweep {
    #[default]
    Done,
    Due(Moment),
    Running(Ticket),
}

impl Sweep {
    pub fn after_election(now: Moment) -> Self {
        Self::Due(now + AFTER_ELECTION)
    }

    pub fn poll(&mut self, alarm: &mut Alarm, tickets: &mut Ticket, out: &mut Vec<Output>) {
        if let Self::Due(at) = *self
            && alarm.reached(at)
        {
            let ticket = tickets.advance();
            *self = Self::Running(ticket);
            out.push(Output::Request(Request::Sweep(ticket)));
        }
    }

    pub fn finish(&mut self, now: Moment, ticket: Ticket, has_worked: bool) {
        if matches!(*self, Self::Running(running) if running == ticket) {
            *self = if has_worked {
                Self::Done
            } else {
                Self::Due(now + RETRY)
            };
        }
    }
}
