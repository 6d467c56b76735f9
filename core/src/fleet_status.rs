//! Where each node stands, as `lastcall status` shows it. The JSON form is a released format.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use strum::IntoStaticStr;

use crate::protocol::{HoldReason, ItemRecord, Node, Notice, Outcome, Stored, TurnState};

/// The states, with the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    Draining,
    Drained,
    Fenced,
    /// The node is out of its load balancers with no drain.
    Marked,
    Waiting,
    Due,
    Unprotected,
    /// The agents' pods could not be read.
    Unknown,
    Protected,
    /// Only a watch reports this, once.
    Deleted,
}

impl State {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The state of a node's agent pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Agent {
    Ready,
    NotReady,
    Missing,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub node: String,
    pub state: State,
    pub agent: Agent,
    pub reason: Option<String>,
    pub deadline: Option<Timestamp>,
    /// The pods, units and commands that have not ended.
    pub waits_for: Vec<Wait>,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Wait {
    pub name: String,
    pub phase: String,
    pub why: String,
}

impl NodeStatus {
    /// `pod_uids` gives the UID of each `namespace/name`, since holds name pods by UID.
    pub fn of(node: &Node, agent: Agent, pod_uids: &HashMap<String, String>) -> Self {
        let notice = node.notice.get();
        let coming = node.events.get().and_then(|it| it.events.first());
        let event = notice.map(|notice| (notice.reason, notice.deadline));
        let event = event.or(coming.map(|event| (event.reason, event.deadline)));
        let (state, mut detail) = state(node, agent);
        if state < State::Unprotected && state != State::Fenced {
            detail.extend(agent_problem(agent).map(|problem| format!("; {problem}")));
        }
        let items = notice
            .iter()
            .flat_map(|n| &n.progress)
            .flat_map(|p| &p.items);
        let unended = items.filter(|item| item.ending.is_none() && state != State::Fenced);
        let wait = |item: &ItemRecord| Wait {
            name: item.name.clone(),
            phase: item.phase.clone(),
            why: why(
                item,
                hold(node, pod_uids.get(&item.name)),
                notice.and_then(|it| it.started),
            ),
        };
        Self {
            node: node.name.clone(),
            state,
            agent,
            reason: event.map(|(reason, _)| reason.to_string()),
            deadline: event.map(|(_, deadline)| deadline),
            waits_for: unended.map(wait).collect(),
            detail,
        }
    }
}

fn state(node: &Node, agent: Agent) -> (State, String) {
    if let Some(fence) = node.fence.get() {
        let pods = fence
            .cleared
            .map_or("are being removed", |_| "have been removed");
        return (
            State::Fenced,
            format!("the VM is {}, and its pods {pods}", fence.state),
        );
    }
    match &node.notice {
        Stored::Valid(notice) => return drain(node, notice),
        Stored::Unreadable(why) => {
            return (State::Marked, format!("its notice cannot be read: {why}"));
        }
        Stored::Absent if node.is_marked() => {
            return (
                State::Marked,
                "it has the draining label, and no notice".into(),
            );
        }
        Stored::Absent => {}
    }
    if let Some(event) = node.events.get().and_then(|it| it.events.first()) {
        let turn = node
            .turn
            .get()
            .filter(|turn| turn.state == TurnState::Waiting);
        return match (turn, event.drain_at) {
            (Some(turn), _) => {
                let why = turn
                    .message
                    .clone()
                    .or(turn.waits_for.map(|it| it.to_string()));
                let why = why.map(|why| format!(": {why}")).unwrap_or_default();
                (State::Waiting, format!("waits for its turn{why}"))
            }
            (None, Some(at)) => (State::Due, format!("drains at {at:.0}")),
            (None, None) => (State::Due, "the event calls for no drain".into()),
        };
    }
    match (agent, agent_problem(agent)) {
        (_, Some(problem)) => (State::Unprotected, problem.into()),
        (Agent::Unknown, _) => (State::Unknown, String::new()),
        _ => (State::Protected, String::new()),
    }
}

fn agent_problem(agent: Agent) -> Option<&'static str> {
    match agent {
        Agent::NotReady => Some("its agent is not Ready"),
        Agent::Missing => Some("it has no agent pod"),
        Agent::Ready | Agent::Unknown => None,
    }
}

fn drain(node: &Node, notice: &Notice) -> (State, String) {
    let progress = notice.progress.as_ref();
    let (state, mut parts) = match progress.map(|it| (it.outcome, &it.phase)) {
        Some((Some(Outcome::Cancelled), _)) => {
            (State::Marked, vec!["the drain was cancelled".into()])
        }
        Some((Some(outcome), _)) => (State::Drained, vec![outcome.to_string()]),
        Some((None, Some(phase))) => (State::Draining, vec![format!("phase {phase}")]),
        Some((None, None)) | None => (State::Draining, vec!["no progress yet".into()]),
    };
    parts.extend(progress.and_then(|it| it.problems.first().cloned()));
    if node.ack.get().is_none_or(|ack| ack.id != notice.id) {
        parts.push("no ack".into());
    }
    if !node.ready {
        parts.push("the node is not Ready, so this may be stale".into());
    }
    if notice.source.is_synthetic() {
        parts.insert(0, notice.source.to_string());
    }
    (state, parts.join("; "))
}

fn hold(node: &Node, uid: Option<&String>) -> Option<HoldReason> {
    let holds = node.holds.get()?;
    let is_current = node.notice.get()?.id == holds.id;
    holds.pods.get(uid?).filter(|_| is_current)?.hold
}

fn why(item: &ItemRecord, hold: Option<HoldReason>, started: Option<Timestamp>) -> String {
    if let (None, Some(wait)) = (item.by, item.wait) {
        let latest =
            started.and_then(|at| at.checked_add(Duration::from_millis(wait.until_ms)).ok());
        let latest = latest.map(|at| format!(", until {at:.0} at the latest"));
        return format!(
            "waits for {}{}",
            wait.reason.in_words(),
            latest.unwrap_or_default()
        );
    }
    match (item.by, hold, &item.note) {
        (Some(_), ..) => "stopping".into(),
        (_, Some(HoldReason::LastReady), _) => "held until its replacement is Ready".into(),
        (_, Some(HoldReason::Budget), _) => "held for its budget".into(),
        (_, Some(_), _) => "held".into(),
        (_, None, Some(note)) => note.clone(),
        (_, None, None) => "not asked to stop yet".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::protocol::{ComingEvents, Fence, Holds, Turn};

    const AT: &str = "2026-01-01T00:00:00Z";

    fn stored<T>(value: Value, parse: fn(&str) -> Result<T, String>) -> Stored<T> {
        Some(parse(&value.to_string()).unwrap()).into()
    }

    fn notice(progress: Value) -> Stored<Notice> {
        let notice = json!({
            "v": 1, "id": "n", "source": "imds", "reason": "reboot", "deadline": AT,
            "progress": progress,
        });
        stored(notice, Notice::parse)
    }

    #[test]
    fn each_step_of_an_event_has_its_state() {
        let mut node = Node::default();
        let says = |node: &Node, agent, state, detail: &str| {
            let status = NodeStatus::of(node, agent, &HashMap::new());
            assert!(
                status.state == state && status.detail.contains(detail),
                "{status:?}"
            );
        };
        says(&node, Agent::Ready, State::Protected, "");
        says(&node, Agent::NotReady, State::Unprotected, "not Ready");
        says(&node, Agent::Unknown, State::Unknown, "");
        let event = json!({"id": "e", "reason": "reboot", "deadline": AT, "drainAt": AT});
        node.events = stored(json!({"events": [event]}), ComingEvents::parse);
        says(&node, Agent::Missing, State::Due, "Z; it has no agent pod");
        let turn = json!({"eventId": "e", "state": "waiting", "since": AT, "waitsFor": "window"});
        node.turn = stored(turn, Turn::parse);
        says(&node, Agent::Ready, State::Waiting, "its turn: window");
        node.notice = notice(json!({"phase": "high"}));
        says(&node, Agent::Ready, State::Draining, "phase high; no ack");
        node.notice = notice(json!({"outcome": "unclean", "problems": ["late"]}));
        says(&node, Agent::Ready, State::Drained, "unclean; late");
        let fence = json!({
            "v": 1, "vmId": "v", "bootId": "b", "state": "deleted", "went": AT, "proven": AT,
        });
        node.fence = stored(fence, Fence::parse);
        says(&node, Agent::NotReady, State::Fenced, "the VM is deleted");
    }

    #[test]
    fn each_pod_that_has_not_ended_says_why() {
        let items = json!([
            {"name": "s/done", "by": "request", "ending": "clean"},
            {"name": "s/a", "by": "request"},
            {"name": "s/b"},
            {"name": "s/c", "note": "refused by its budget"},
            {"name": "s/d", "wait": {"reason": "ack", "untilMs": 1000}},
        ]);
        let holds = json!({"id": "n", "pods": {"uid": {"hold": "last-ready"}}});
        let node = Node {
            notice: notice(json!({"items": items})),
            holds: stored(holds, Holds::parse),
            ..Node::default()
        };
        let status = NodeStatus::of(&node, Agent::Ready, &[("s/b".into(), "uid".into())].into());
        let whys: Vec<_> = status.waits_for.iter().map(|wait| &wait.why).collect();
        let held = "held until its replacement is Ready";
        assert_eq!(
            whys,
            [
                "stopping",
                held,
                "refused by its budget",
                "waits for the ack"
            ]
        );
    }
}
