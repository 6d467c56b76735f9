//! Writes a notice for AKS's `PreemptScheduled` Event, which covers a node that has no agent.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::protocol::{self, Edit, Marks, Node, Notice, Reason, Source};
use crate::time::{Moment, Now};

/// The Event repeats every few seconds while the eviction is pending, so an older one is history.
const FRESH: SignedDuration = SignedDuration::from_secs(60);
/// The notice outlives its deadline by this much. By then an evicted node is NotReady, which keeps
/// it `Down`.
const OUTLIVE_DEADLINE: SignedDuration = SignedDuration::from_mins(2);
const LONGEST_NOTICE: SignedDuration = SignedDuration::from_mins(15);
/// An Event can still be repeated this long after the agent has dealt with what it announces.
const EVENT_ECHO: Duration = Duration::from_secs(30);

/// The reconciler that turns Events into notices.
pub struct PreemptionEvents {
    ids: fastrand::Rng,
    /// The latest Event for each node, by node name.
    pending: BTreeMap<String, Preemption>,
    /// When each node last had a notice from its own agent.
    agent_seen: BTreeMap<String, Moment>,
}

impl PreemptionEvents {
    pub fn new(seed: u64) -> Self {
        Self {
            ids: fastrand::Rng::with_seed(seed),
            pending: BTreeMap::new(),
            agent_seen: BTreeMap::new(),
        }
    }

    /// Notes whether the eviction has been answered. Call this with the cached Node before it is
    /// replaced, so that the time covers the whole life of the agent's notice.
    pub fn look_for_answer(&mut self, now: Moment, node: &Node) {
        let Some(notice) = node.notice.get() else {
            return;
        };
        let is_the_agents = matches!(notice.source, Source::Imds | Source::Logind);
        if is_the_agents {
            self.agent_seen.insert(node.name.clone(), now);
        }
        // An Event is good for one notice, or it would overrule a person who restores the node.
        let pending = self.pending.get(&node.name);
        if is_the_agents || pending.is_some_and(|event| event.is_covered_by(notice)) {
            self.pending.remove(&node.name);
        }
    }

    pub fn receive(&mut self, now: Now, node: &Node, event: Preemption) {
        self.look_for_answer(now.mono, node);
        let agent_seen = self.agent_seen.get(&node.name);
        let is_echo = agent_seen.is_some_and(|seen| now.mono < *seen + EVENT_ECHO);
        let is_for_this_node = event.uid.as_ref().is_none_or(|uid| *uid == node.uid);
        if is_for_this_node && !is_echo && event.is_fresh(now.wall) {
            self.pending.insert(node.name.clone(), event);
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.pending.remove(name);
        self.agent_seen.remove(name);
    }

    /// The edit that marks the node, if it has a fresh Event and no notice.
    pub fn reconcile(&mut self, node: &Node, now: Timestamp) -> Option<Edit> {
        let event = self.pending.get(&node.name)?;
        if !event.is_fresh(now) {
            self.pending.remove(&node.name);
            return None;
        }
        // An unreadable notice may be a later release's, and then its label already does the job.
        if !node.notice.is_absent() && node.is_marked() {
            return None;
        }
        let notice = event.notice(protocol::new_id(&mut self.ids), now);
        protocol::mark(node, notice, &Marks::default())
    }
}

/// The eviction that an Event announces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub node: String,
    pub uid: Option<String>,
    /// When the Event was last repeated.
    pub seen: Timestamp,
    pub deadline: Timestamp,
}

impl Preemption {
    /// `None` unless the message announces an eviction. The same reason is also used when the
    /// detector's own query fails, and for advice to rebalance.
    pub fn from_event(node: &str, uid: &str, message: &str, seen: Timestamp) -> Option<Self> {
        // Once the eviction has started there is no date, and so no colon.
        let (kind, rest) = message.trim_start().split_once([':', '.'])?;
        let not_before = || {
            let text = rest.split(". ").next()?.trim().trim_end_matches('.');
            let rfc_1123 = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text);
            rfc_1123.or_else(|_| text.parse()).ok()
        };
        let deadline = match kind {
            "Preempt Scheduled" => not_before().unwrap_or(seen),
            "Preempt Started" => seen,
            _ => return None,
        };
        Some(Self {
            node: node.into(),
            // The detector puts the Node's name where its UID belongs.
            uid: (!uid.is_empty() && uid != node).then(|| uid.into()),
            seen,
            deadline,
        })
    }

    fn is_fresh(&self, now: Timestamp) -> bool {
        now.duration_since(self.seen).abs() <= FRESH && now.duration_since(self.deadline) <= FRESH
    }

    /// Whether the notice came from an Event, and will last for as long as this one is fresh.
    fn is_covered_by(&self, notice: &Notice) -> bool {
        let outlasts =
            |expires: Timestamp| expires.duration_since(self.seen.min(self.deadline)) > FRESH;
        notice.source == Source::NodeEvent && notice.expires.is_some_and(outlasts)
    }

    fn notice(&self, id: String, now: Timestamp) -> Notice {
        let left = self
            .deadline
            .duration_since(now)
            .clamp(SignedDuration::ZERO, LONGEST_NOTICE);
        Notice {
            started: Some(now),
            expires: Some(now.checked_add(left + OUTLIVE_DEADLINE).unwrap_or(now)),
            ..Notice::new(id, Source::NodeEvent, Reason::SpotEviction, self.deadline)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_announced_eviction_counts() {
        let seen: Timestamp = "2025-02-26T10:12:50Z".parse().unwrap();
        let left = |message| {
            let preemption = Preemption::from_event("a", "a", message, seen)?;
            Some(preemption.deadline.duration_since(seen).as_secs())
        };
        let real = "Preempt Scheduled: Wed, 26 Feb 2025 10:13:13 GMT. DurationInSeconds: -1.";
        assert_eq!(left(real), Some(23));
        assert_eq!(left("Preempt Scheduled: 2025-02-26T10:13:13Z."), Some(23));
        assert_eq!(left("Preempt Scheduled: soon"), Some(0));
        assert_eq!(left("Preempt Started."), Some(0));
        assert_eq!(
            left("Preempt Started. For more, see https://a.example"),
            Some(0)
        );
        assert_eq!(left("IMDS query failed, exit code: 28"), None);
        assert_eq!(left("SpotRebalanceRecommendation Advisory: ."), None);
        assert_eq!(left(""), None);
    }
}
