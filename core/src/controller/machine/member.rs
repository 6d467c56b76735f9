//! One Node: whether it is marked, and the writes that it is owed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::decide::home_group;
use super::timing::{Alarm, Backoff};
use super::{NodeRef, Note, Now, Patch, Patched, Preemption, Ticket};
use crate::balancer::{Group, vm_id};
use crate::config::LoadBalancer;
use crate::protocol::{self, Ack, AckResult, MANUAL_ID, Marks, Node, Source};

/// An Event can still be repeated after the agent has dealt with what it announces.
const EVENT_ECHO: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub type Members = BTreeMap<String, Box<Member>>;

pub struct Member {
    pub node: Node,
    pub vm: Option<String>,
    /// Where its load balancers are expected.
    pub group: Option<Group>,
    pub mark: Option<Mark>,
    /// Since when it has been unmarked and Ready.
    pub healthy_since: Option<Duration>,
    pub due: Option<Duration>,
    pub patched_at: Option<Duration>,
    preemption: Option<Box<Preemption>>,
    agent_seen: Option<Duration>,
    in_flight: Option<Box<InFlight>>,
    /// Apart, so that an edit that keeps failing holds up no ack.
    ack_backoff: Backoff,
    edit_backoff: Backoff,
}

struct InFlight {
    ticket: Ticket,
    patch: Patch,
    /// Whether the Node had no ack for its mark when the write began.
    first: bool,
}

pub struct Mark {
    pub id: String,
    pub since: Duration,
    /// Only what was asked of Azure after this can answer the mark.
    pub ticket: Ticket,
    pub verdict: Option<Verdict>,
    pub setback_told: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub result: AckResult,
    pub message: String,
}

impl Member {
    pub fn new(node: Node) -> Self {
        Self {
            node,
            vm: None,
            group: None,
            mark: None,
            healthy_since: None,
            due: None,
            patched_at: None,
            preemption: None,
            agent_seen: None,
            in_flight: None,
            ack_backoff: Backoff::default(),
            edit_backoff: Backoff::default(),
        }
    }

    pub fn locate(&mut self, settings: &LoadBalancer) {
        self.vm = self.node.provider_id.as_deref().and_then(vm_id);
        self.group = home_group(settings, self.vm.as_deref());
    }

    /// Brings the mark in line with the Node, and says whether it changed.
    pub fn remark(&mut self, now: Duration, settings: &LoadBalancer, tickets: &mut Ticket) -> bool {
        let node = &self.node;
        let tainted = settings
            .down_on_taints
            .iter()
            .any(|key| node.has_taint(key));
        let id = node.notice.get().map(|notice| notice.id.as_str());
        let id = id.or((node.is_marked() || tainted).then_some(MANUAL_ID));
        let healthy = id.is_none() && node.ready;
        self.healthy_since = healthy.then(|| self.healthy_since.unwrap_or(now));
        if id == self.mark.as_ref().map(|mark| mark.id.as_str()) {
            return false;
        }
        self.mark = id.map(|id| Mark {
            id: id.into(),
            since: now,
            ticket: tickets.advance(),
            verdict: None,
            setback_told: false,
        });
        (self.ack_backoff, self.edit_backoff) = Default::default();
        true
    }

    /// Call it before the Node is replaced, so that the time covers the whole of the notice.
    pub fn note_agent(&mut self, now: Duration) {
        let source = self.node.notice.get().map(|notice| notice.source);
        if matches!(source, Some(Source::Imds | Source::Logind)) {
            self.agent_seen = Some(now);
            self.preemption = None;
        }
    }

    pub fn announce(&mut self, now: Now, preemption: Preemption) {
        self.note_agent(now.mono);
        let echo = (self.agent_seen).is_some_and(|seen| now.mono < seen + EVENT_ECHO);
        let ours = (preemption.uid.as_ref()).is_none_or(|uid| *uid == self.node.uid);
        if ours && !echo && preemption.is_fresh(now.wall) {
            self.preemption = Some(Box::new(preemption));
        }
    }

    pub fn is_waiting(&self) -> bool {
        let acked = self.node.ack.get().map(|ack| &ack.id);
        (self.mark.as_ref()).is_some_and(|mark| acked != Some(&mark.id))
    }

    /// The ack goes first, so that it never says `down` of a node that is back in a pool.
    pub fn may_return(&self) -> bool {
        self.healthy_since.is_some() && self.node.ack.is_absent() && self.in_flight.is_none()
    }

    /// The next write, if one is due. Without `ids` the notice is left alone.
    pub fn next_patch(
        &mut self,
        now: Now,
        alarm: &mut Alarm,
        ids: Option<&mut fastrand::Rng>,
        tickets: &mut Ticket,
    ) -> Option<(Ticket, Patch)> {
        if self.in_flight.is_some() {
            return None;
        }
        let edit = ids.and_then(|ids| self.edit(now, alarm, ids));
        let patch = (edit.filter(|_| alarm.reached(self.edit_backoff.until))).or_else(|| {
            self.ack(now)
                .filter(|_| alarm.reached(self.ack_backoff.until))
        })?;
        let ticket = tickets.advance();
        self.in_flight = Some(Box::new(InFlight {
            ticket,
            patch: patch.clone(),
            first: self.is_waiting(),
        }));
        Some((ticket, patch))
    }

    fn edit(&mut self, now: Now, alarm: &mut Alarm, ids: &mut fastrand::Rng) -> Option<Patch> {
        self.preemption.take_if(|event| !event.is_fresh(now.wall));
        let edit = match self.node.notice.get() {
            Some(notice) if alarm.reached_wall(notice.expires?) => protocol::restore(&self.node),
            Some(_) => None,
            // It may be a later release's notice, and its label already does the job.
            None if !self.node.notice.is_absent() && self.node.is_marked() => None,
            None => {
                let notice = (self.preemption.as_ref()?).notice(protocol::new_id(ids), now.wall);
                protocol::mark(&self.node, notice, &Marks::default())
            }
        };
        edit.map(|edit| Patch::Edit(Box::new(edit)))
    }

    fn ack(&self, now: Now) -> Option<Patch> {
        let ack = match &self.mark {
            None if self.node.ack.is_absent() => return None,
            None => None,
            Some(mark) => {
                let verdict = mark.verdict.as_ref()?;
                let written = self.node.ack.get();
                if written.is_some_and(|ack| ack.id == mark.id && ack.result == verdict.result) {
                    return None;
                }
                Some(Ack {
                    id: mark.id.clone(),
                    result: verdict.result,
                    message: Some(verdict.message.clone()),
                    time: Some(now.wall),
                })
            }
        };
        let uid = self.node.uid.clone();
        Some(Patch::Ack { uid, ack })
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        (self.in_flight.as_ref()).is_some_and(|sent| sent.ticket == ticket)
    }

    /// Ends the write in flight.
    pub fn settle(&mut self, now: Duration, result: &Patched) -> Option<Note> {
        let InFlight { patch, first, .. } = *self.in_flight.take()?;
        self.patched_at = Some(now);
        let node = NodeRef::from(&self.node);
        let backoff = match patch {
            Patch::Ack { .. } => &mut self.ack_backoff,
            Patch::Edit(_) => &mut self.edit_backoff,
        };
        // Even after a success, in case a webhook undoes the write and it is owed again at once.
        backoff.fail(now, LONGEST_RETRY);
        match (result, patch) {
            (Patched::Conflict(_), _) => None,
            (Patched::Failed(why), _) => (backoff.failures <= 2)
                .then(|| Note::Problem(format!("cannot write to the Node {}: {why}", node.name))),
            (Patched::Written(_), Patch::Edit(edit)) => Some(Note::Edited {
                node,
                marked: matches!(edit.notice, Some(Some(_))),
            }),
            (Patched::Written(_), Patch::Ack { ack, .. }) => {
                let ack = ack?;
                let mark = self.mark.as_ref().filter(|mark| first && mark.id == ack.id);
                Some(Note::Acked {
                    node,
                    result: ack.result,
                    message: ack.message.unwrap_or_default(),
                    latency: mark.map(|mark| now.saturating_sub(mark.since)),
                })
            }
        }
    }
}
