//! The standard Node conditions of KEP-5683, which say in Kubernetes' own words what the marks say.
//!
//! They follow from the Node's annotations and the time alone. Nothing in lastcall reads them.

use jiff::Timestamp;

use crate::protocol::{Node, NodeCondition, Notice, Outcome, Reason, Source, TurnState};

const PLANNED: &str = "MaintenancePlanned";
const IN_PROGRESS: &str = "MaintenanceInProgress";
const DRAINING: &str = "DrainInProgress";
const DRAINED: &str = "Drained";
const SHUTTING_DOWN: &str = "GracefulNodeShutdownInProgress";
pub const TYPES: [&str; 5] = [PLANNED, IN_PROGRESS, DRAINING, DRAINED, SHUTTING_DOWN];
/// The conditions have no owner, so lastcall knows its own by how their reason begins.
const OWN: &str = "Lastcall";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Set {
        condition: NodeCondition,
        /// The status is new, and not only the reason or the message.
        is_transition: bool,
    },
    Remove(String),
}

/// What has to be written. A condition that someone else has set to `True` is left alone.
pub fn changes(node: &Node, now: Timestamp) -> Vec<Change> {
    let wanted = wanted(node, now);
    let is_wanted = |kind: &String| wanted.iter().any(|it| it.kind == *kind);
    let stale = node
        .conditions
        .iter()
        .filter(|it| is_own(it) && !is_wanted(&it.kind));
    let mut changes: Vec<_> = stale.map(|it| Change::Remove(it.kind.clone())).collect();
    for condition in wanted {
        let present = node.conditions.iter().find(|it| it.kind == condition.kind);
        if present.is_none_or(|it| *it != condition && (is_own(it) || !it.is_true)) {
            changes.push(Change::Set {
                is_transition: present.is_none_or(|it| it.is_true != condition.is_true),
                condition,
            });
        }
    }
    changes
}

/// What removes all of lastcall's conditions.
pub fn removals(node: &Node) -> Vec<Change> {
    let own = node.conditions.iter().filter(|it| is_own(it));
    own.map(|it| Change::Remove(it.kind.clone())).collect()
}

/// Whether the conditions will change with time alone.
pub fn will_change(node: &Node, now: Timestamp) -> bool {
    real_notice(node).is_some_and(|notice| now < notice.deadline)
}

fn is_own(condition: &NodeCondition) -> bool {
    condition.reason.starts_with(OWN)
}

fn real_notice(node: &Node) -> Option<&Notice> {
    let is_from_cloud =
        |notice: &&Notice| !notice.source.is_synthetic() && notice.source != Source::Logind;
    node.notice.get().filter(is_from_cloud)
}

fn wanted(node: &Node, now: Timestamp) -> Vec<NodeCondition> {
    let mut all = Vec::new();
    let mut add = |kind: &str, is_true, reason: &str, message| {
        all.push(NodeCondition {
            kind: kind.into(),
            is_true,
            reason: format!("{OWN}{reason}"),
            message,
        });
    };
    let announced = |reason: Reason, deadline: Timestamp| format!("{reason} at {deadline:.0}");
    let coming = node.events.get().and_then(|it| it.events.first());
    let next = real_notice(node).map(|notice| (notice.reason, notice.deadline));
    if let Some((reason, deadline)) = next.or(coming.map(|event| (event.reason, event.deadline))) {
        add(
            PLANNED,
            true,
            reason.event_type(),
            announced(reason, deadline),
        );
        let is_approved = node
            .turn
            .get()
            .is_some_and(|it| it.state == TurnState::Approved);
        if next.is_some() && (deadline <= now || is_approved || !node.ready) {
            add(
                IN_PROGRESS,
                true,
                reason.event_type(),
                announced(reason, deadline),
            );
        }
    }
    let Some(notice) = node.notice.get() else {
        return all;
    };
    let reason = if notice.source.is_synthetic() {
        "Rehearsal"
    } else {
        notice.reason.event_type()
    };
    let message = || announced(notice.reason, notice.deadline);
    if notice.source == Source::Logind || notice.monotonic.is_some_and(|m| m.shutdown_ms.is_some())
    {
        add(SHUTTING_DOWN, true, reason, message());
    }
    match notice.progress.as_ref().map(|it| (it.outcome, &it.items)) {
        _ if node
            .fence
            .get()
            .is_some_and(|it| it.cleared.is_some() && !node.ready) =>
        {
            let message = || format!("{}: the node is fenced", message());
            add(DRAINING, false, reason, message());
            add(DRAINED, true, reason, message());
        }
        // The controller's own notice moves no pod until an agent takes it up.
        None if notice.source == Source::NodeEvent => {}
        None | Some((None, _)) => {
            add(DRAINING, true, reason, message());
            add(DRAINED, false, reason, message());
        }
        Some((Some(outcome), items)) => {
            let is_empty =
                outcome != Outcome::Cancelled && items.iter().all(|i| i.ending.is_some());
            let message = || format!("{}: the drain was {outcome}", message());
            add(DRAINING, false, reason, message());
            add(
                DRAINED,
                is_empty || outcome == Outcome::Clean,
                reason,
                message(),
            );
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::protocol::{ComingEvent, ComingEvents};

    const BEFORE: Timestamp = Timestamp::UNIX_EPOCH;

    fn node(source: &str, progress: Value) -> Node {
        let notice = json!({
            "v": 1, "id": "n", "source": source, "reason": "reboot",
            "deadline": "2026-01-01T00:00:00Z", "progress": progress,
        });
        Node {
            ready: true,
            notice: Notice::parse(&notice.to_string()).ok().into(),
            ..Node::default()
        }
    }

    /// Applies the changes, and names the conditions that are then true.
    fn settle(node: &mut Node, now: Timestamp) -> Vec<String> {
        for change in changes(node, now) {
            let (kind, new) = match change {
                Change::Set { condition, .. } => (condition.kind.clone(), Some(condition)),
                Change::Remove(kind) => (kind, None),
            };
            node.conditions.retain(|it| it.kind != kind);
            node.conditions.extend(new);
        }
        assert_eq!(changes(node, now), []);
        let affirmed = node.conditions.iter().filter(|it| it.is_true);
        affirmed.map(|it| it.kind.clone()).collect()
    }

    #[test]
    fn the_conditions_follow_the_notice_and_go_with_it() {
        let over = |outcome, item| json!({"outcome": outcome, "items": [item]});
        let killed = over("unclean", json!({"ending": "killed"}));
        for (source, progress, now, expected) in [
            ("imds", json!({}), BEFORE, vec![PLANNED, DRAINING]),
            ("imds", killed.clone(), BEFORE, vec![PLANNED, DRAINED]),
            (
                "imds",
                killed,
                Timestamp::MAX,
                vec![PLANNED, IN_PROGRESS, DRAINED],
            ),
            ("imds", over("unclean", json!({})), BEFORE, vec![PLANNED]),
            ("logind", json!({}), BEFORE, vec![SHUTTING_DOWN, DRAINING]),
            (
                "rehearsal",
                json!({"outcome": "clean"}),
                BEFORE,
                vec![DRAINED],
            ),
            ("rehearsal", json!({"outcome": "cancelled"}), BEFORE, vec![]),
            ("node-event", Value::Null, BEFORE, vec![PLANNED]),
        ] {
            let mut node = node(source, progress);
            assert_eq!(settle(&mut node, now), expected, "{node:?}");
            node.notice = None.into();
            settle(&mut node, now);
            assert_eq!(node.conditions, []);
        }
    }

    #[test]
    fn an_event_outside_its_lead_is_planned_maintenance() {
        let events = vec![ComingEvent::new("e", Reason::Redeploy, Timestamp::MAX)];
        let mut node = Node {
            events: Some(ComingEvents { events }).into(),
            ..Node::default()
        };
        assert_eq!(settle(&mut node, BEFORE), [PLANNED]);
        assert_eq!(node.conditions[0].reason, "LastcallRedeploy");
    }

    #[test]
    fn a_condition_of_someone_else_is_neither_overwritten_nor_removed() {
        let theirs = NodeCondition {
            kind: PLANNED.into(),
            is_true: true,
            reason: "KernelUpgrade".into(),
            message: String::new(),
        };
        let mut node = node("imds", json!({}));
        node.conditions.push(theirs.clone());
        settle(&mut node, BEFORE);
        assert_eq!(removals(&node).len(), 2);
        node.notice = None.into();
        settle(&mut node, BEFORE);
        assert_eq!(node.conditions, [theirs]);
    }
}
