//! AKS's `PreemptScheduled` Event, which covers a node that has no agent.

use jiff::{SignedDuration, Timestamp};

use crate::protocol::{Notice, Reason, Source};

/// The Event repeats every few seconds while the eviction is pending, so an older one is history.
const FRESH: SignedDuration = SignedDuration::from_secs(60);
/// By then an evicted node is NotReady, which keeps it `Down`.
const OUTLIVE_DEADLINE: SignedDuration = SignedDuration::from_mins(2);
const LONGEST_NOTICE: SignedDuration = SignedDuration::from_mins(15);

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
        // Once it has started there is no date, and so no colon.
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

    pub(super) fn is_fresh(&self, now: Timestamp) -> bool {
        now.duration_since(self.seen).abs() <= FRESH && now.duration_since(self.deadline) <= FRESH
    }

    pub(super) fn notice(&self, id: String, now: Timestamp) -> Notice {
        let left = (self.deadline.duration_since(now)).clamp(SignedDuration::ZERO, LONGEST_NOTICE);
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
