//! A drain as text for people: one that happened, or one that is foreseen.

use std::time::Duration;

use lastcall_core::protocol::{ItemRecord, Notice, Outcome};
use lastcall_core::report::{LeftAlone, Report, Row};
use lastcall_core::text::{printable, span, table};

use super::style::Style;

const TIMELINE_WIDTH: u128 = 28;

/// The table of a drain that took place, and its outcome.
pub fn happened<'a>(
    notice: &Notice,
    items: impl Iterator<Item = &'a ItemRecord>,
    left_alone: &[LeftAlone],
) -> String {
    let mut rows = vec![header(&["NAME", "PHASE", "ASKED", "GRACE", "ENDED", "HOW"])];
    rows.extend(items.map(|item| {
        let note = item.note.as_ref().map(|note| format!(": {note}"));
        vec![
            name(item),
            item.phase.clone(),
            offset(item.asked_ms),
            grace(item),
            offset(item.ended_ms),
            item.verdict() + &note.unwrap_or_default(),
        ]
    }));
    let mut text = format!("\n{}{}", items_table(&rows), left_alone_table(left_alone));
    let progress = notice.progress.clone().unwrap_or_default();
    if let (Some(result), Some(ms)) = (progress.ack, progress.ack_ms) {
        text += &format!(
            "\nAck: {result}, after {}.",
            span(Duration::from_millis(ms))
        );
    }
    text += &match (progress.outcome, progress.finished_ms) {
        (Some(outcome), Some(ms)) => {
            format!(
                "\nOutcome: {}, after {}.\n",
                match outcome {
                    Outcome::Clean => Style::Good,
                    _ => Style::Bad,
                }
                .paint(outcome.as_str()),
                span(Duration::from_millis(ms))
            )
        }
        _ => "\nOutcome: unknown, since the drain did not finish.\n".into(),
    };
    for problem in &progress.problems {
        text += &format!("  - {}\n", printable(problem));
    }
    text
}

/// The table of what a drain would do, with a timeline for each item.
pub fn foreseen(report: &Report) -> String {
    let given = span(report.given);
    let usable = span(report.usable);
    let axis = format!("0s{usable:>width$}", width = TIMELINE_WIDTH as usize - 2);
    let mut rows = vec![header(&[
        "NAME",
        "PHASE",
        "ASKED BY",
        "GRACE",
        &axis,
        "WAITS FOR",
    ])];
    rows.extend(report.rows.iter().map(|row| {
        let cut = row.own_grace.filter(|_| is_cut(row));
        let waits = [
            (row.waits_for_ack, "the ack"),
            (row.has_volume, "its volume"),
        ];
        let waits: Vec<_> = waits
            .iter()
            .filter(|(yes, _)| *yes)
            .map(|(_, what)| *what)
            .collect();
        vec![
            name(&row.record),
            row.record.phase.clone(),
            offset(row.record.asked_ms),
            grace(&row.record)
                + &cut
                    .map(|own| format!(" of {}", span(own)))
                    .unwrap_or_default(),
            timeline(&row.record, report.usable),
            waits.join(", "),
        ]
    }));
    format!(
        "With {given} of notice ({}), the drain has {usable}.\n\
         The times are the latest: a phase that ends early gives its time to the rest.\n\n{}{}",
        report.notice.reason,
        items_table(&rows),
        left_alone_table(&report.left_alone),
    )
}

/// Whether the item gets less than its own grace period.
pub fn is_cut(row: &Row) -> bool {
    row.record
        .grace
        .zip(row.own_grace)
        .is_some_and(|(given, own)| given < own.as_secs())
}

/// Draws `·` until the item is told to stop, and `█` for its grace period.
fn timeline(item: &ItemRecord, usable: Duration) -> String {
    let column = |ms: u128| (ms * TIMELINE_WIDTH / usable.as_millis().max(1)).min(TIMELINE_WIDTH);
    let asked = u128::from(item.asked_ms.unwrap_or(0));
    let from = column(asked).min(TIMELINE_WIDTH - 1);
    let to = column(asked + u128::from(item.grace.unwrap_or(0)) * 1000).max(from + 1);
    "·".repeat(from as usize) + &"█".repeat((to - from) as usize)
}

fn header(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

fn items_table(rows: &[Vec<String>]) -> String {
    match rows.len() {
        1 => "There is nothing to stop.\n".into(),
        _ => table(rows),
    }
}

fn left_alone_table(left_alone: &[LeftAlone]) -> String {
    let mut rows = vec![header(&["LEFT ALONE", "WHY"])];
    rows.extend(
        left_alone
            .iter()
            .map(|pod| vec![pod.name.clone(), pod.reason.clone()]),
    );
    match left_alone {
        [] => String::new(),
        _ => format!("\n{}", table(&rows)),
    }
}

fn name(item: &ItemRecord) -> String {
    if item.kind.is_pod() {
        item.name.clone()
    } else {
        format!("{} {}", item.kind.as_str(), item.name)
    }
}

fn offset(ms: Option<u64>) -> String {
    ms.map_or("-".into(), |ms| {
        format!("+{}", span(Duration::from_millis(ms)))
    })
}

fn grace(item: &ItemRecord) -> String {
    item.grace
        .map_or("-".into(), |seconds| span(Duration::from_secs(seconds)))
}
