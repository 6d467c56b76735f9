//! Keeps each Node's `lastcall/holds` in line with the advice.
//!
//! These patches have a queue of their own, so that they and the ack never wait for each other.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::messages::{Output, Request};
use crate::protocol::{Holds, Node, Stored};
use crate::reconciler::{Backoff, NodeRef, Ticket};
use crate::time::{Alarm, Moment};

/// More patches at a time would only queue in the API server.
const AT_ONCE: usize = 16;
const LONGEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Answers {
    in_flight: BTreeMap<Ticket, String>,
    /// What the latest pass wants sent, and has found no room for.
    queue: VecDeque<(NodeRef, Option<Holds>)>,
    /// What was last sent to each node that does not show it yet.
    sent: BTreeMap<String, Sent>,
}

#[derive(Default)]
struct Sent {
    holds: Option<Holds>,
    backoff: Backoff,
}

impl Answers {
    /// Queues `wanted` unless the Node has it, and returns whether there is nothing left to do.
    pub fn reconcile(&mut self, node: &Node, wanted: Option<Holds>, alarm: &mut Alarm) -> bool {
        if self.in_flight.values().any(|name| *name == node.name) {
            return false;
        }
        if node.holds == Stored::from(wanted.clone()) {
            self.sent.remove(&node.name);
            return true;
        }
        let sent = self.sent.entry(node.name.clone()).or_default();
        // Only a repetition backs off, since a pod may be waiting for news.
        if sent.holds != wanted || alarm.reached(sent.backoff.until) {
            self.queue.push_back((node.into(), wanted));
        }
        false
    }

    pub fn send_queued(&mut self, tickets: &mut Ticket, out: &mut Vec<Output>) {
        while self.in_flight.len() < AT_ONCE
            && let Some((node, holds)) = self.queue.pop_front()
        {
            self.sent.entry(node.name.clone()).or_default().holds = holds.clone();
            let ticket = tickets.advance();
            self.in_flight.insert(ticket, node.name.clone());
            out.push(Output::Request(Request::Answer {
                ticket,
                node,
                holds,
            }));
        }
    }

    pub fn clear_queue(&mut self) {
        self.queue.clear();
    }

    pub fn finish(&mut self, now: Moment, ticket: Ticket) {
        let name = self.in_flight.remove(&ticket);
        if let Some(sent) = name.and_then(|name| self.sent.get_mut(&name)) {
            sent.backoff.fail(now, LONGEST_RETRY);
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.sent.remove(name);
    }
}
