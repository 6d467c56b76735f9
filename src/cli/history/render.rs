//! Prints past notices as a table, with their summary below.

use std::time::Duration;

use lastcall_core::history::{Entry, Group, Summary};
use lastcall_core::protocol::Source;
use lastcall_core::text::{clip, span, table};
use lastcall_core::topology::{count, some_of};

/// This much of an id tells it from a few thousand others.
const ID_CHARACTERS: usize = 8;

pub fn text(entries: &[Entry], summary: &Summary) -> String {
    if entries.is_empty() {
        return "No notice that has ended was found. `lastcall status` shows those that have not.\n".into();
    }
    let header = [
        "STARTED", "NODE", "ID", "REASON", "NOTICE", "OUTCOME", "HURT",
    ];
    let mut rows = vec![header.map(String::from).to_vec()];
    rows.extend(entries.iter().map(|entry| {
        vec![
            format!("{:.0}", entry.time()),
            entry.node.clone(),
            entry.id.chars().take(ID_CHARACTERS).collect(),
            clip(&reason(entry), 40),
            millis(entry.notice_ms),
            entry.outcome.clone().unwrap_or("unknown".into()),
            hurt(entry),
        ]
    }));
    table(&rows) + &totals(summary)
}

pub fn reason(entry: &Entry) -> String {
    if entry.source.is_synthetic() || entry.source == Source::Fence {
        format!("{} ({})", entry.reason, entry.source)
    } else {
        entry.reason.clone()
    }
}

pub fn millis(ms: Option<u64>) -> String {
    ms.map_or("-".into(), |ms| span(Duration::from_millis(ms)))
}

fn hurt(entry: &Entry) -> String {
    let mut harms = Vec::new();
    if let Some(impact) = &entry.impact {
        harms.extend(impact.dark_services().map(|service| {
            let over = if service.still_dark { "over " } else { "" };
            format!(
                "{} dark {over}{}",
                service.name,
                millis(Some(service.dark_ms))
            )
        }));
        harms.extend(
            impact
                .unrecovered()
                .map(|it| format!("{} not whole", it.name)),
        );
    }
    harms.extend(entry.killed().map(|item| format!("{} killed", item.name)));
    match entry.was_noticed() {
        Some(true) => some_of(&harms),
        Some(false) => "nobody".into(),
        None => "not measured".into(),
    }
}

fn totals(Summary { total, groups }: &Summary) -> String {
    if groups.is_empty() {
        return String::new();
    }
    let header = [
        "REASON",
        "POOL",
        "NOTICES",
        "MEDIAN NOTICE",
        "SHORTEST",
        "UNNOTICED",
        "LONGEST DARK",
    ];
    let mut rows = vec![header.map(String::from).to_vec()];
    rows.extend(groups.iter().map(|group| {
        vec![
            group.reason.clone().unwrap_or_default(),
            group.pool.clone().unwrap_or("-".into()),
            group.notices.to_string(),
            millis(group.median_notice_ms),
            millis(group.shortest_notice_ms),
            unnoticed(group),
            millis(Some(group.longest_dark_ms).filter(|_| group.measured > 0)),
        ]
    }));
    let notices = count(total.notices, "real notice");
    match total.measured {
        0 => format!("\n{}\n{notices}, and none was measured.\n", table(&rows)),
        _ => format!(
            "\n{}\n{notices}. Of those measured, {} went unnoticed.\n",
            table(&rows),
            unnoticed(total)
        ),
    }
}

/// The share is rounded down, so that 100% means all.
fn unnoticed(group: &Group) -> String {
    match (group.unnoticed * 100).checked_div(group.measured) {
        Some(percent) => format!("{} of {} ({percent}%)", group.unnoticed, group.measured),
        None => "-".into(),
    }
}
