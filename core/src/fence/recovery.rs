//! Completes a fence's record with the time at which each pod was back. It goes on after the Node
//! has been deleted, or the fence lifted.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::pods::{Lookup, Pod};
use crate::protocol::{Fence, FencedPod, Node};
use crate::reconciler::{NodeRef, Ticket};
use crate::time::{Alarm, Moment};

/// A pod that is not back after this long is waiting for something other than the fence.
pub const FOLLOWED_FOR: Duration = Duration::from_mins(15);
const QUICKEST_LOOK: Duration = Duration::from_millis(500);
const SLOWEST_LOOK: Duration = Duration::from_secs(10);
/// A node has at most 250 pods. This many with the longest names still fit in the annotation.
const MOST_PODS: usize = 256;

pub struct Recovery {
    pub node: NodeRef,
    /// The record as it should be on the Node.
    pub fence: Fence,
    pub began: Moment,
    pub pending: Option<Ticket>,
    pub is_reported: bool,
    /// A pod that was Ready before this second replaces none of the node's.
    since: i64,
    /// The pods that are not back, each with its place in the record.
    missing: Vec<(usize, Lookup)>,
    /// The UIDs of the removed pods, and of those that have been counted as replacements.
    counted: BTreeSet<String>,
    next_look: Moment,
}

impl Recovery {
    pub fn new(now: Moment, node: &Node, fence: &Fence) -> Self {
        let drain_began = node.notice.get().and_then(|notice| notice.started);
        Self {
            node: node.into(),
            fence: fence.clone(),
            began: now,
            pending: None,
            is_reported: false,
            since: drain_began.unwrap_or(fence.went).as_second(),
            missing: Vec::new(),
            counted: BTreeSet::new(),
            next_look: now + QUICKEST_LOOK,
        }
    }

    pub fn is_for(&self, fence: &Fence) -> bool {
        (self.fence.proven, &self.fence.boot_id) == (fence.proven, &fence.boot_id)
    }

    pub fn removing(&mut self, pods: &[Pod]) {
        for pod in pods {
            if self.fence.pods.len() < MOST_PODS && self.counted.insert(pod.uid.clone()) {
                let place = self.fence.pods.len();
                self.missing.extend(pod.lookup.clone().map(|l| (place, l)));
                self.fence.pods.push(FencedPod {
                    namespace: pod.namespace.clone(),
                    name: pod.name.clone(),
                    back: None,
                });
            }
        }
    }

    pub fn is_complete(&self) -> bool {
        self.fence.cleared.is_some() && self.missing.is_empty()
    }

    /// What to look for now, if anything.
    pub fn lookups(&self, alarm: &mut Alarm) -> Option<Vec<Lookup>> {
        let is_due =
            self.pending.is_none() && !self.missing.is_empty() && alarm.reached(self.next_look);
        let lookups = self.missing.iter().map(|(_, lookup)| lookup.clone());
        is_due.then(|| BTreeSet::from_iter(lookups).into_iter().collect())
    }

    /// Takes the pods that a look found. Each stands in for at most one that was removed.
    pub fn found(&mut self, now: Moment, mut pods: Vec<Pod>) {
        self.pending = None;
        self.next_look = now + (now.since(self.began) / 10).clamp(QUICKEST_LOOK, SLOWEST_LOOK);
        pods.sort_by_key(|pod| pod.ready_since);
        for pod in pods {
            let is_new = |time: Timestamp| {
                matches!(pod.lookup, Some(Lookup::Name { .. })) || time.as_second() >= self.since
            };
            let serves = pod.ready && !pod.terminating && pod.ready_since.is_some_and(is_new);
            let mut missing = self.missing.iter();
            if let Some(index) = missing.position(|(_, l)| Some(l) == pod.lookup.as_ref())
                && serves
                && self.counted.insert(pod.uid)
            {
                let (place, _) = self.missing.remove(index);
                self.fence.pods[place].back = pod.ready_since;
            }
        }
    }
}
