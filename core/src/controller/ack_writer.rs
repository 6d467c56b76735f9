//! Writes each marked node's ack, and clears it once the mark has gone.
//!
//! What an ack says is decided in `balancer/ack.rs`.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::action::{Action, Patch};
use super::tracked_node::TrackedNode;
use crate::balancer::{AckDecision, Verdict};
use crate::protocol::Ack;
use crate::reconciler::Observation;

#[derive(Default)]
pub struct AckWriter {
    /// What has been decided for each node's current mark, by node name.
    decided: BTreeMap<String, Decided>,
}

#[derive(Default)]
struct Decided {
    verdict: Option<Verdict>,
    /// A mark gets one Event about retries, however many there are.
    retry_reported: bool,
}

impl AckWriter {
    /// Takes the load balancer's decision, and returns whether the verdict changed.
    pub fn decide(
        &mut self,
        tracked: &TrackedNode,
        decision: AckDecision,
        out: &mut Vec<Action>,
    ) -> bool {
        let decided = self.decided.entry(decision.node).or_default();
        if let Some(message) = decision.retrying
            && !decided.retry_reported
        {
            decided.retry_reported = true;
            let node = (&tracked.node).into();
            out.push(Action::Observe(Observation::Retrying { node, message }));
        }
        let changed = decided.verdict != decision.verdict;
        decided.verdict = decision.verdict;
        changed
    }

    /// Drops what was decided for a node whose mark has changed, or that is gone.
    pub fn forget(&mut self, name: &str) {
        self.decided.remove(name);
    }

    /// Drops every verdict, since another leader may have changed the pools in the meantime.
    pub fn start_leading(&mut self) {
        for decided in self.decided.values_mut() {
            decided.verdict = None;
        }
    }

    /// The patch that brings the Node's ack in line with its verdict, if one is needed.
    pub fn reconcile(&self, tracked: &TrackedNode, now: Timestamp) -> Option<Patch> {
        let node = &tracked.node;
        let patch = |ack| Patch::Ack {
            uid: node.uid.clone(),
            ack,
        };
        let Some(mark) = tracked.mark() else {
            return (!node.ack.is_absent()).then(|| patch(None));
        };
        let verdict = self.decided.get(&node.name)?.verdict.as_ref()?;
        let written = node.ack.get();
        if written.is_some_and(|ack| ack.id == mark.id && ack.result == verdict.result) {
            return None;
        }
        Some(patch(Some(Ack {
            id: mark.id.clone(),
            result: verdict.result,
            message: Some(verdict.message.clone()),
            time: Some(now),
        })))
    }
}
