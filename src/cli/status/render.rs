//! Prints the nodes' states as tables, or as lines of JSON.

use std::time::Duration;

use jiff::Timestamp;
use lastcall_core::fleet_status::{NodeStatus, State};
use lastcall_core::text::{span, table};
use lastcall_core::topology::{count, some_of};
use serde_json::json;

const HEADER: [&str; 5] = ["NODE", "STATE", "REASON", "LEFT", "DETAIL"];

/// The nodes that need attention, and how many are in each state. They must be sorted by state.
pub fn overview(statuses: &[NodeStatus], now: Timestamp) -> String {
    let notable = statuses.iter().filter(|it| it.state < State::Unknown);
    let rows: Vec<_> = notable.map(|status| row(status, now)).collect();
    let states = statuses.chunk_by(|a, b| a.state == b.state);
    let counts = states.map(|alike| format!("{} {}", alike.len(), alike[0].state.as_str()));
    let counts = counts.collect::<Vec<_>>().join(", ");
    let totals = format!("{}: {counts}\n", count(statuses.len(), "node"));
    match rows.len() {
        0 => totals,
        _ => format!("{}\n{totals}", with_header(&HEADER, rows)),
    }
}

/// The nodes, and everything that they wait for.
pub fn in_detail(statuses: &[NodeStatus], now: Timestamp) -> String {
    let nodes = with_header(&HEADER, statuses.iter().map(|it| row(it, now)).collect());
    let waits = statuses.iter().flat_map(|status| &status.waits_for);
    let waits: Vec<_> = waits
        .map(|w| vec![w.name.clone(), w.phase.clone(), w.why.clone()])
        .collect();
    match waits.len() {
        0 => nodes,
        _ => format!(
            "{nodes}\n{}",
            with_header(&["WAITS FOR", "PHASE", "WHY"], waits)
        ),
    }
}

/// One line for each node that has changed, after the time.
pub fn changes(statuses: &[NodeStatus], now: Timestamp) -> String {
    let timed = |status| [vec![format!("{now:.0}")], row(status, now)].concat();
    table(&statuses.iter().map(timed).collect::<Vec<_>>())
}

/// Whether two statuses give the same line.
pub fn look_alike(a: &NodeStatus, b: &NodeStatus) -> bool {
    row(a, Timestamp::UNIX_EPOCH) == row(b, Timestamp::UNIX_EPOCH)
}

pub fn json_lines(statuses: &[NodeStatus]) -> String {
    statuses
        .iter()
        .map(|it| json!(it).to_string() + "\n")
        .collect()
}

fn with_header(header: &[&str], mut rows: Vec<Vec<String>>) -> String {
    rows.insert(0, header.iter().map(|&name| name.into()).collect());
    table(&rows)
}

fn row(status: &NodeStatus, now: Timestamp) -> Vec<String> {
    let left = status.deadline.map(|deadline| {
        let seconds = deadline.duration_since(now).as_secs();
        let time = span(Duration::from_secs(seconds.unsigned_abs()));
        if seconds < 0 {
            format!("{time} overdue")
        } else {
            time
        }
    });
    let names: Vec<_> = status.waits_for.iter().map(|wait| &wait.name).collect();
    let waits = match (names.len(), status.state) {
        (0, _) => String::new(),
        (_, State::Draining) => format!("; waits for {}", some_of(&names)),
        _ => format!("; still has {}", some_of(&names)),
    };
    vec![
        status.node.clone(),
        status.state.as_str().into(),
        status.reason.clone().unwrap_or("-".into()),
        left.unwrap_or("-".into()),
        status.detail.clone() + &waits,
    ]
}
