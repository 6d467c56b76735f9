//! The work queue of Nodes that may need a patch. Each Node has one patch in flight at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::action::{Action, Patch};
use super::input::Patched;
use super::tracked_node::TrackedNode;
use crate::protocol::Edit;
use crate::reconciler::{Backoff, NodeRef, Observation, Ticket};
use crate::time::{Alarm, Moment};

const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// A patch that keeps failing is logged this many times.
const LOGGED_FAILURES: u32 = 2;

#[derive(Default)]
pub struct PatchQueue {
    by_name: BTreeMap<String, Box<NodePatches>>,
    /// When each Node should be reconciled, earliest first.
    queue: BTreeSet<(Moment, String)>,
}

#[derive(Default)]
struct NodePatches {
    due: Option<Moment>,
    pending: Option<Box<PendingPatch>>,
    last_reply: Option<Moment>,
    /// Acks and edits back off separately, so that an edit that keeps failing holds up no ack.
    ack_backoff: Backoff,
    edit_backoff: Backoff,
}

struct PendingPatch {
    ticket: Ticket,
    patch: Patch,
    /// The Node had no ack for its mark when the patch was sent.
    is_first_ack: bool,
}

impl PatchQueue {
    /// Sets when a Node is next reconciled. `None` takes it off the queue.
    pub fn schedule(&mut self, name: &str, due: Option<Moment>) {
        let patches = self.by_name.entry(name.into()).or_default();
        if let Some(old) = std::mem::replace(&mut patches.due, due) {
            self.queue.remove(&(old, name.into()));
        }
        self.queue.extend(due.map(|due| (due, name.into())));
        // Most Nodes never get a patch.
        if due.is_none() && patches.pending.is_none() && patches.last_reply.is_none() {
            self.by_name.remove(name);
        }
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.queue.first().map(|(due, _)| *due)
    }

    /// Takes the first Node off the queue, if its time has come.
    pub fn pop_due(&mut self, now: Moment) -> Option<String> {
        let (_, name) = self.queue.first().filter(|(due, _)| *due <= now)?.clone();
        self.schedule(&name, None);
        Some(name)
    }

    pub fn forget(&mut self, name: &str) {
        self.schedule(name, None);
        self.by_name.remove(name);
    }

    pub fn reset_backoff(&mut self, name: &str) {
        if let Some(patches) = self.by_name.get_mut(name) {
            patches.ack_backoff = Backoff::default();
            patches.edit_backoff = Backoff::default();
        }
    }

    /// The ticket of the patch that the Node has in flight.
    pub fn in_flight(&self, name: &str) -> Option<Ticket> {
        Some(self.by_name.get(name)?.pending.as_ref()?.ticket)
    }

    /// When the Node's last patch was answered.
    pub fn last_reply(&self, name: &str) -> Option<Moment> {
        self.by_name.get(name)?.last_reply
    }

    /// Sends the edit, or else the ack, unless it is backing off.
    pub fn send(
        &mut self,
        tracked: &TrackedNode,
        edit: Option<Edit>,
        ack: Option<Patch>,
        alarm: &mut Alarm,
        tickets: &mut Ticket,
    ) -> Option<Action> {
        let patches = self.by_name.entry(tracked.node.name.clone()).or_default();
        let patch = match edit {
            Some(edit) if alarm.reached(patches.edit_backoff.until) => Patch::Edit(Box::new(edit)),
            _ => ack.filter(|_| alarm.reached(patches.ack_backoff.until))?,
        };
        let ticket = tickets.advance();
        patches.pending = Some(Box::new(PendingPatch {
            ticket,
            patch: patch.clone(),
            is_first_ack: tracked.awaits_ack(),
        }));
        let node = tracked.node.name.clone();
        Some(Action::Patch {
            ticket,
            node,
            patch,
        })
    }

    /// Ends the patch in flight, and returns what there is to report about it.
    pub fn finish(
        &mut self,
        now: Moment,
        tracked: &TrackedNode,
        result: &Patched,
    ) -> Option<Observation> {
        let patches = self.by_name.get_mut(&tracked.node.name)?;
        let pending = *patches.pending.take()?;
        patches.last_reply = Some(now);
        let backoff = match pending.patch {
            Patch::Ack { .. } => &mut patches.ack_backoff,
            Patch::Edit(_) => &mut patches.edit_backoff,
        };
        // A success backs off too, in case an admission webhook undoes the patch every time.
        backoff.fail(now, LONGEST_RETRY);
        match result {
            Patched::Written(_) => pending.into_observation(now, tracked),
            Patched::Failed(why) if backoff.failures <= LOGGED_FAILURES => {
                let message = format!("cannot write to the Node {}: {why}", tracked.node.name);
                Some(Observation::Problem(message))
            }
            Patched::Failed(_) | Patched::Conflict(_) => None,
        }
    }
}

impl PendingPatch {
    fn into_observation(self, now: Moment, tracked: &TrackedNode) -> Option<Observation> {
        let node = NodeRef::from(&tracked.node);
        Some(match self.patch {
            Patch::Edit(edit) if edit.turn.is_some() => Observation::Turn {
                node,
                turn: edit.turn.flatten().map(Box::new),
            },
            Patch::Edit(edit) if matches!(edit.notice, Some(Some(_))) => {
                Observation::NoticeWritten { node }
            }
            Patch::Edit(_) => Observation::NoticeExpired { node },
            Patch::Ack { ack, .. } => {
                let ack = ack?;
                let mark = tracked
                    .mark()
                    .filter(|mark| self.is_first_ack && mark.id == ack.id);
                Observation::Acked {
                    node,
                    result: ack.result,
                    message: ack.message.unwrap_or_default(),
                    latency: mark.map(|mark| now.since(mark.since)),
                }
            }
        })
    }
}
