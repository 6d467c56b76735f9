//! Sends the changes to pods: one at a time for each pod, a limited number in all, and with back-off.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::messages::{Output, PodChange, PodWrite, Request};
use crate::reconciler::{Backoff, Ticket};
use crate::time::{Alarm, Moment};
use crate::workloads::Failure;

/// More writes at a time would only queue in the API server.
const AT_ONCE: usize = 16;
/// The passes of a large wave are far apart, so each leaves this many writes to follow the replies.
const MOST_QUEUED: usize = 1000;
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// A right may be granted later, and a released pod must still be cleaned up then.
const RETRY_FORBIDDEN: Duration = Duration::from_secs(30);
/// After this many tries, a pod is no longer held for a release that does not take.
const HOPEFUL_TRIES: u32 = 5;

#[derive(Default)]
pub struct PodWrites {
    in_flight: BTreeMap<Ticket, PodWrite>,
    /// What the latest pass wants sent, and has found no room for.
    queue: VecDeque<PodWrite>,
    /// The pods that have been written to and still need a write, by UID.
    retries: BTreeMap<String, Retry>,
    doubtful_until: Moment,
}

#[derive(Default)]
struct Retry {
    backoff: Backoff,
    is_forbidden: bool,
}

impl PodWrites {
    /// Replaces the queue with those of the wanted writes whose turn has come, in their order.
    pub fn queue(&mut self, wanted: impl Iterator<Item = PodWrite>, alarm: &mut Alarm) {
        self.queue.clear();
        let mut former = std::mem::take(&mut self.retries);
        let mut taken: BTreeSet<_> = self
            .in_flight
            .values()
            .map(|it| it.pod.uid.clone())
            .collect();
        for write in wanted {
            let uid = &write.pod.uid;
            self.retries.extend(former.remove_entry(uid));
            let retry = self.retries.get(uid);
            if self.queue.len() < MOST_QUEUED
                && !taken.contains(uid)
                && retry.is_none_or(|retry| alarm.reached(retry.backoff.until))
            {
                taken.insert(uid.clone());
                self.queue.push_back(write);
            }
        }
    }

    pub fn send_queued(&mut self, tickets: &mut Ticket, out: &mut Vec<Output>) {
        while self.in_flight.len() < AT_ONCE
            && let Some(write) = self.queue.pop_front()
        {
            let ticket = tickets.advance();
            self.in_flight.insert(ticket, write.clone());
            out.push(Output::Request(Request::Write(ticket, Box::new(write))));
        }
    }

    pub fn clear_queue(&mut self) {
        self.queue.clear();
    }

    /// Ends a write, and returns it unless the reply is a repeated one.
    pub fn finish(
        &mut self,
        now: Moment,
        ticket: Ticket,
        failure: Option<&Failure>,
    ) -> Option<PodWrite> {
        let write = self.in_flight.remove(&ticket)?;
        let retry = self.retries.entry(write.pod.uid.clone()).or_default();
        // A success backs off too, in case an admission webhook undoes the write every time.
        retry.backoff.fail(now, LONGEST_RETRY);
        retry.is_forbidden = matches!(failure, Some(Failure::Forbidden(_)));
        if retry.is_forbidden {
            retry.backoff.until = now + RETRY_FORBIDDEN;
        }
        Some(write)
    }

    /// Whether a wanted write to this pod can be expected to work soon.
    pub fn is_hopeful(&self, uid: &str) -> bool {
        let retry = self.retries.get(uid);
        retry.is_none_or(|retry| !retry.is_forbidden && retry.backoff.failures < HOPEFUL_TRIES)
    }

    /// Notes that a write which has had no clear answer may land until then.
    pub fn distrust_until(&mut self, moment: Moment) {
        self.doubtful_until = moment;
    }

    /// Whether no release can still land. Until then, a pod may yet turn out to be released.
    pub fn are_settled(&self, alarm: &mut Alarm) -> bool {
        let mut writes = self.in_flight.values().chain(&self.queue);
        !writes.any(|write| matches!(write.change, PodChange::Release { .. }))
            && alarm.reached(self.doubtful_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::WorkloadPod;

    fn delete(number: usize) -> PodWrite {
        let uid = number.to_string().into();
        PodWrite::new(
            &WorkloadPod {
                uid,
                ..WorkloadPod::default()
            },
            PodChange::Delete,
        )
    }

    /// Answers the first request in `open`, and gives the pod of the write that takes its place.
    fn answer(
        writes: &mut PodWrites,
        tickets: &mut Ticket,
        open: &mut Vec<Output>,
    ) -> Option<String> {
        let Output::Request(Request::Write(ticket, _)) = open.remove(0) else {
            panic!("not a write");
        };
        writes.finish(Moment(1), ticket, None);
        writes.send_queued(tickets, open);
        match open.get(AT_ONCE - 1)? {
            Output::Request(Request::Write(_, write)) => Some(write.pod.uid.clone()),
            _ => None,
        }
    }

    #[test]
    fn each_reply_lets_the_next_write_go_until_a_pass_no_longer_wants_it() {
        let (mut writes, mut tickets, mut open) =
            (PodWrites::default(), Ticket::default(), Vec::new());
        writes.queue((0..100).map(delete), &mut Alarm::new(Moment(0)));
        writes.send_queued(&mut tickets, &mut open);
        assert_eq!(open.len(), AT_ONCE);
        assert_eq!(
            answer(&mut writes, &mut tickets, &mut open),
            Some(AT_ONCE.to_string())
        );

        // The pod 5 has a write in flight, and gets no second one.
        writes.queue([5, 70].into_iter().map(delete), &mut Alarm::new(Moment(1)));
        assert_eq!(
            answer(&mut writes, &mut tickets, &mut open),
            Some("70".into())
        );
        assert_eq!(answer(&mut writes, &mut tickets, &mut open), None);
    }
}
