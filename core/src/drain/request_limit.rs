//! The one limit on the pod requests that are in flight.
//!
//! Without a limit, a failing API server would be flooded. Over HTTP/1.1, each request also takes a
//! connection, so the agent would run out of file descriptors and memory.

use std::collections::BTreeMap;
use std::time::Duration;

use super::observed::Observed;
use crate::action::{Action, Step};
use crate::pod::{PodState, Verb};
use crate::time::Moment;

/// An eviction is sent while fewer than this many are unanswered. That keeps a distant API server busy,
/// and leaves room for the watches and the mark among the 100 streams of one connection.
const EVICTIONS: usize = 88;
/// A few more places are for resending one whose connection may be dead.
const EVICTIONS_WITH_RESENDS: usize = 96;
/// The rest of these are for deletes, which have to get through when evictions hang.
const REQUESTS: usize = 128;
/// A delete is two requests: the `DisruptionTarget` condition, and the delete itself.
const REQUESTS_PER_DELETE: usize = 2;
/// A request whose pod is already terminating has this long to be answered.
const MOOT_AFTER: Duration = Duration::from_secs(1);

/// The limit outlasts a drain, since a cancelled drain's requests may still be open.
#[derive(Clone, Debug, Default)]
pub struct RequestLimit {
    /// The unanswered requests, by the pod's UID.
    open: BTreeMap<String, Open>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Open {
    evictions: usize,
    deletes: usize,
    last_sent: Moment,
}

impl RequestLimit {
    pub fn has_room(&self, uid: &str, verb: Verb) -> bool {
        let evictions: usize = self.open.values().map(|open| open.evictions).sum();
        let deletes: usize = self.open.values().map(|open| open.deletes).sum();
        let requests = evictions + deletes * REQUESTS_PER_DELETE;
        let is_resend = self.open.get(uid).is_some_and(|open| open.evictions > 0);
        match verb {
            Verb::Delete => requests + REQUESTS_PER_DELETE <= REQUESTS,
            Verb::Evict if is_resend => evictions < EVICTIONS_WITH_RESENDS && requests < REQUESTS,
            Verb::Evict => evictions < EVICTIONS && requests < REQUESTS,
        }
    }

    pub fn on_sent(&mut self, now: Moment, uid: &str, verb: Verb) {
        let open = self.open.entry(uid.into()).or_default();
        *open.count(verb) += 1;
        open.last_sent = now;
    }

    pub fn on_answer(&mut self, uid: &str, verb: Verb) {
        let Some(open) = self.open.get_mut(uid) else {
            return;
        };
        let count = open.count(verb);
        *count = count.saturating_sub(1);
        if open.evictions + open.deletes == 0 {
            self.open.remove(uid);
        }
    }

    /// Frees the places of requests that can no longer achieve anything.
    pub fn cancel_moot(&mut self, step: &mut Step, seen: &Observed) {
        self.open.retain(|uid, open| {
            let is_running = seen
                .pods
                .get(uid)
                .is_some_and(|p| p.state == PodState::Running);
            let keep = is_running || !step.reached(open.last_sent + MOOT_AFTER);
            if !keep {
                step.act(Action::CancelRequests(uid.clone()));
            }
            keep
        });
    }
}

impl Open {
    fn count(&mut self, verb: Verb) -> &mut usize {
        match verb {
            Verb::Evict => &mut self.evictions,
            Verb::Delete => &mut self.deletes,
        }
    }
}
