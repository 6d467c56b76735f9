//! A drain as text for people: one that happened, or one that is foreseen.

use std::time::Duration;

use lastcall_core::forecast::{DarkService, Forecast};
use lastcall_core::protocol::{ItemRecord, Notice, Outcome};
use lastcall_core::replace::{Need, Verdict};
use lastcall_core::report::{LeftAlone, Report, Row};
use lastcall_core::text::{printable, span, table};
use lastcall_core::topology::some_of;
use serde_json::{Value, json};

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

/// What a drain would do, given the whole cluster.
pub fn planned(forecast: &Forecast) -> String {
    let waits_for = |row: &Row| {
        let refusal = forecast.refusals.get(&row.record.name);
        match (forecast.replacements.get(&row.record.name), refusal) {
            (_, Some(refusal)) if !refusal.relents_in_time => Some("its budget"),
            (Some(Verdict::Released(Need::Gap)), _) => Some("its replacement"),
            (Some(Verdict::Released(_)), Some(_)) => Some("its replacement"),
            (_, refusal) => refusal.map(|_| "its budget"),
        }
    };
    let verdict = |row: &Row| {
        let verdict = forecast.replacements.get(&row.record.name)?;
        let answer = match verdict {
            Verdict::Released(_) => "yes",
            Verdict::Unknown => "unknown",
            _ => "no",
        };
        Some((answer, verdict.why()))
    };
    foreseen(&forecast.report, &waits_for, &verdict)
}

/// What a drain would do, as far as the agent alone can tell. It cannot read Deployments.
pub fn dry_run(report: &Report) -> String {
    let verdict = |row: &Row| match (row.not_offered, row.held_until) {
        (Some(why), _) => Some(("no", why.to_owned())),
        (None, Some(until)) if until.is_zero() => {
            Some(("offered", "it has no time to wait for a replacement".into()))
        }
        (None, until) => {
            let why = format!("it may wait for a replacement until +{}", span(until?));
            Some(("offered", why))
        }
    };
    let mut text = foreseen(report, &|_| None, &verdict);
    if report.rows.iter().any(|row| row.held_until.is_some()) {
        text += "\nThe controller decides which of the offered pods are replaced first. \
                 `lastcall plan` shows that, and the budgets.\n";
    }
    for bad in &report.annotation_problems {
        let label = Style::Warning.paint("Warning:");
        let (pod, problem) = (printable(&bad.pod), printable(&bad.problem));
        text += &format!("\n{label} {pod}: {problem}\n");
    }
    text
}

/// Says in one sentence that a Service would have no ready endpoint, and why.
pub fn dark_service(dark: &DarkService) -> String {
    let modal = if dark.cause.is_certain() {
        "would"
    } else {
        "may"
    };
    format!(
        "the Service {}/{} {modal} have no ready endpoint without {}: {}",
        dark.namespace,
        dark.name,
        some_of(&dark.pods),
        dark.cause
    )
}

pub fn dark_services_json(forecast: &Forecast) -> Vec<Value> {
    let service = |dark: &DarkService| {
        json!({
            "service": format!("{}/{}", dark.namespace, dark.name),
            "certain": dark.cause.is_certain(),
            "pods": dark.pods,
            "cause": dark.cause.to_string(),
        })
    };
    forecast.dark.iter().map(service).collect()
}

/// The table of what a drain would do, with a timeline for each item. `waits_for` gives what else
/// in the cluster an item waits for, and `verdict` whether it is replaced first and why.
fn foreseen(
    report: &Report,
    waits_for: &dyn Fn(&Row) -> Option<&'static str>,
    verdict: &dyn Fn(&Row) -> Option<(&'static str, String)>,
) -> String {
    let given = span(report.given);
    let usable = span(report.usable);
    let axis = format!("0s{usable:>width$}", width = TIMELINE_WIDTH as usize - 2);
    let mut rows = vec![header(&[
        "NAME",
        "PHASE",
        "ASKED AT",
        "GRACE",
        &axis,
        "WAITS FOR",
    ])];
    rows.extend(report.rows.iter().map(|row| {
        let cut = row.own_grace.filter(|_| is_cut(row));
        let waits = [
            row.waits_for_ack.then_some("the ack"),
            waits_for(row),
            row.has_volume.then_some("its volume"),
        ];
        let waits: Vec<_> = waits.into_iter().flatten().collect();
        vec![
            name(&row.record),
            row.record.phase.clone(),
            row.stopped_after
                .map_or("never".into(), |after| format!("+{}", span(after))),
            grace(&row.record)
                + &cut
                    .map(|own| format!(" of {}", span(own)))
                    .unwrap_or_default(),
            timeline(row, report.usable),
            waits.join(", "),
        ]
    }));
    let mut verdicts = vec![header(&["POD", "REPLACED FIRST", "WHY"])];
    verdicts.extend(report.rows.iter().filter_map(|row| {
        let (answer, why) = verdict(row)?;
        Some(vec![name(&row.record), answer.into(), why])
    }));
    format!(
        "With {given} of notice ({}), the drain has {usable}.\n\
         The times are the latest: a phase that ends early gives its time to the rest.\n\n{}{}{}",
        report.notice.reason,
        items_table(&rows),
        further_table(&verdicts),
        left_alone_table(&report.left_alone),
    )
}

/// Whether the item gets less than its own grace period.
fn is_cut(row: &Row) -> bool {
    row.record
        .grace
        .zip(row.own_grace)
        .is_some_and(|(given, own)| given < own.as_secs())
}

/// Draws `·` until the item is told to stop, and `█` for its grace period.
fn timeline(row: &Row, usable: Duration) -> String {
    let column = |ms: u128| (ms * TIMELINE_WIDTH / usable.as_millis().max(1)).min(TIMELINE_WIDTH);
    let Some(asked) = row.stopped_after.map(|after| after.as_millis()) else {
        return "·".repeat(TIMELINE_WIDTH as usize);
    };
    let from = column(asked).min(TIMELINE_WIDTH - 1);
    let to = column(asked + u128::from(row.record.grace.unwrap_or(0)) * 1000).max(from + 1);
    "·".repeat(from as usize) + &"█".repeat((to - from) as usize)
}

pub fn header(names: &[&str]) -> Vec<String> {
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
    further_table(&rows)
}

/// A table that follows another, and is left out if it has only its header.
pub fn further_table(rows: &[Vec<String>]) -> String {
    match rows.len() {
        1 => String::new(),
        _ => format!("\n{}", table(rows)),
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
