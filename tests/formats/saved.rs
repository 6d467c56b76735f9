//! What an earlier release left on a Node or a disk must be read whole, and acted on.
//! Add a directory for each release that changes a format. Never edit the files of an old one.

use lastcall::agent::parse_state;
use lastcall_core::action::Action;
use lastcall_core::agent::{AgentState, Input, UndoResult};
use lastcall_core::config::{Config, Settings};
use lastcall_core::journal::Journal;
use lastcall_core::pod::Pod;
use lastcall_core::protocol::{Ack, DRAINING, Node, Notice, Source, Taint};
use lastcall_core::time::Moment;
use lastcall_core::warning::{Shutdown, Warnings};
use serde_json::{Value, json};

use crate::checks::{NOW, agent};
use crate::fixtures;

fn notices() -> impl Iterator<Item = Notice> {
    let read = |(_, bytes)| Notice::parse(&String::from_utf8(bytes).unwrap()).unwrap();
    fixtures("notice").into_iter().map(read)
}

/// A later release may write more, but nothing less and nothing else.
fn contains(written: &Value, saved: &Value) -> bool {
    match (written, saved) {
        (Value::Object(_), Value::Object(saved)) => saved
            .iter()
            .all(|(key, value)| contains(&written[key], value)),
        (Value::Array(written), Value::Array(saved)) => {
            written.len() == saved.len() && written.iter().zip(saved).all(|(a, b)| contains(a, b))
        }
        _ => written == saved,
    }
}

fn marked_with(notice: Notice) -> Node {
    let taint = Taint {
        key: DRAINING.into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    };
    Node {
        labels: notice.added.labels.clone(),
        unschedulable: notice.added.cordon,
        taints: Vec::from_iter(notice.added.taint.then_some(taint)),
        notice: Some(notice).into(),
        ..Node::default()
    }
}

/// Lets `seconds` pass, and gives the actions other than writes.
fn run(state: &mut AgentState, node: &mut Node, seconds: u64) -> Vec<Action> {
    let mut actions = Vec::new();
    state.handle(NOW, Input::NodeListed(Some(node.clone())));
    for second in 0..=seconds {
        let now = NOW.at(Moment(NOW.mono.0 + second * 1000));
        for action in state.poll(now).actions {
            match &action {
                Action::Write(edit) => {
                    edit.apply(node);
                    state.handle(now, Input::Written(Ok(node.clone())));
                }
                Action::Undo(task) => state.handle(
                    now,
                    Input::UndoEnded {
                        name: task.name.clone(),
                        result: UndoResult::Done,
                    },
                ),
                _ => {}
            }
            actions.push(action);
        }
    }
    actions
}

#[test]
fn every_saved_field_is_read() {
    for kind in ["notice", "ack", "state", "journal"] {
        for (path, bytes) in fixtures(kind) {
            let text = std::str::from_utf8(&bytes).unwrap();
            let written = match kind {
                "notice" => json!(Notice::parse(text).unwrap()),
                "ack" => json!(Ack::parse(text).unwrap()),
                "journal" => json!(Journal::parse(&bytes).unwrap()),
                _ => json!(parse_state(&bytes).unwrap()),
            };
            let saved = serde_json::from_str(text).unwrap();
            assert!(contains(&written, &saved), "{}: {written}", path.display());
        }
    }
}

#[test]
fn a_saved_drain_is_resumed_with_its_id_and_deadline() {
    let resumable =
        |n: &Notice| matches!(n.source, Source::Imds | Source::Logind | Source::Rehearsal);
    for saved in notices().filter(resumable) {
        let mut node = marked_with(saved.clone());
        let mut state = agent("boot-1", false, Settings::default());
        state.handle(NOW, Input::PodsListed(vec![Pod::default()]));
        let actions = run(&mut state, &mut node, 15);
        assert!(actions.iter().any(|a| matches!(a, Action::Evict(_))));
        let resumed = node.notice.get().unwrap();
        assert_eq!((&resumed.id, resumed.deadline), (&saved.id, saved.deadline));
    }
}

#[test]
fn every_saved_mark_is_removed_after_a_reboot() {
    for saved in notices() {
        let mut node = marked_with(saved);
        let mut state = agent("boot-2", false, Settings::default());
        state.handle(NOW, Input::Shutdown(Shutdown::NotPending));
        run(&mut state, &mut node, 200);
        assert_eq!(node, Node::default());
    }
}

#[test]
fn a_saved_ack_ends_the_wait() {
    for (path, bytes) in fixtures("ack") {
        let ack = Ack::parse(std::str::from_utf8(&bytes).unwrap()).unwrap();
        let mut notice = notices().find(|n| n.source == Source::Logind).unwrap();
        notice.id = ack.id.clone();
        let mut node = marked_with(notice);
        node.ack = Some(ack).into();
        let mut state = agent("boot-1", false, Settings::default());
        state.handle(NOW, Input::PodsListed(Vec::new()));
        state.handle(NOW, Input::Shutdown(Shutdown::Pending(Moment(u64::MAX))));
        let actions = run(&mut state, &mut node, 0);
        assert!(actions.contains(&Action::ReleaseLock), "{}", path.display());
    }
}

#[test]
fn what_a_saved_state_file_lists_is_undone_last_first() {
    let config = "phases: [{name: web, time: 5s, units: [nginx.service], \
                  commands: [{run: [/bin/leave, now], undo: [/bin/join]}]}]";
    let settings = Config::parse(config.as_bytes(), "config").unwrap().base();
    for (_, bytes) in fixtures("state") {
        let notice = parse_state(&bytes).unwrap().notice;
        let listed = notice.iter().flat_map(|n| n.added.tasks.iter().rev());
        let mut node = notice.clone().map(marked_with).unwrap_or_default();
        let mut state = agent("boot-2", true, settings.clone());
        state.handle(NOW, Input::NodeListed(Some(node.clone())));
        state.handle(NOW, Input::Warnings(Warnings::default()));
        let actions = run(&mut state, &mut node, 10);
        let undone = actions.iter().filter_map(|action| match action {
            Action::Undo(task) => Some(&task.name),
            _ => None,
        });
        assert!(undone.eq(listed) && node == Node::default());
    }
}

#[test]
fn what_a_saved_journal_holds_is_undone_with_no_config() {
    for (_, bytes) in fixtures("journal") {
        let journal = Journal::parse(&bytes).unwrap();
        let unsettled = journal.runs().iter().filter(|run| !run.settled);
        let expected: Vec<_> = unsettled
            .rev()
            .map(|run| Action::Undo(run.task()))
            .collect();
        let mut notice = notices().find(|n| n.source == Source::Imds).unwrap();
        notice.id = "drain-1".into();
        notice.added.tasks = journal.runs().iter().map(|run| run.name.clone()).collect();
        let mut state = agent("boot-2", true, Settings::default());
        let is_own = true;
        state.handle(NOW, Input::JournalRead { journal, is_own });
        let mut actions = run(&mut state, &mut marked_with(notice), 200);
        actions.retain(|action| matches!(action, Action::Undo(_)));
        assert_eq!((actions.len(), actions), (2, expected));
    }
}

#[test]
fn values_from_a_later_release_spoil_nothing_else() {
    let mut saved = json!(notices().find(|notice| notice.progress.is_some()).unwrap());
    saved["progress"]["ack"] = "drained".into();
    saved["progress"]["items"] = json!([{"kind": "virtual-machine", "name": "a", "by": "hook"}]);
    let notice = Notice::parse(&saved.to_string()).unwrap();
    assert_eq!(json!(notice.added), saved["added"]);
    let ack = Ack::parse(r#"{"id": "1", "result": "drained"}"#).unwrap();
    assert_eq!(ack.id, "1");
}
