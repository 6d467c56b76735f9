//! Prints a topology report as text or JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lastcall_core::text::{printable, table};
use lastcall_core::topology::{
    Finding, LossReason, Report, Rule, Status, Without, ZoneRow, count, some_of,
};
use serde::Serialize;

/// The table shows this many rows for each rule. The JSON has them all.
const MAX_ROWS: usize = 20;

/// The whole report, with the question and a summary of each rule.
pub fn json(report: &Report, without: &[Without]) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Document<'a> {
        status: Status,
        without: Vec<String>,
        rules: Vec<Summary>,
        #[serde(flatten)]
        report: &'a Report,
    }
    #[derive(Serialize)]
    struct Summary {
        rule: Rule,
        status: Status,
    }
    let summary = |rule| Summary {
        rule,
        status: report.status(rule),
    };
    let document = Document {
        status: report.worst(),
        without: without.iter().map(Without::to_string).collect(),
        rules: report.checked.iter().copied().map(summary).collect(),
        report,
    };
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}

/// The findings come first and the worst of them at the top. What is fine or unknown is brief.
pub fn text(report: &Report, without: &[Without]) -> String {
    let parts = [
        losses(report, without),
        risks(report),
        grid(&report.zones),
        unknowns(report) + &totals(report),
    ];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join("\n")
}

fn losses(report: &Report, without: &[Without]) -> String {
    let names = |why| -> Vec<_> {
        let lost = report.lost.iter().filter(|lost| lost.why == why);
        lost.map(|lost| &lost.node).collect()
    };
    let mut lines = Vec::new();
    if !without.is_empty() {
        let asked: Vec<_> = without.iter().map(Without::to_string).collect();
        let gone = match names(LossReason::Removed) {
            none if none.is_empty() => "no working node".into(),
            nodes => some_of(&nodes),
        };
        lines.push(format!("Without {}: {gone}", asked.join(", ")));
    }
    for (why, title) in [
        (LossReason::Draining, "Draining"),
        (LossReason::NotReady, "Not Ready"),
    ] {
        let nodes = names(why);
        if !nodes.is_empty() {
            lines.push(format!("{title}, so counted as lost: {}", some_of(&nodes)));
        }
    }
    lines
        .iter()
        .map(|line| printable(line).into_owned() + "\n")
        .collect()
}

fn grid(zones: &[ZoneRow]) -> String {
    let cpu: f64 = zones.iter().map(|row| row.worker_cpu_millis as f64).sum();
    let share = |shown: String, part: f64, whole: f64| {
        if part > 0.0 {
            format!("{shown} ({:.0}%)", 100.0 * part / whole)
        } else {
            shown
        }
    };
    let header = [
        "ZONE",
        "CONTROL PLANE",
        "WORKERS",
        "ON SPOT",
        "WORKER CPU",
        "LOST",
    ];
    let mut rows = vec![header.map(String::from).to_vec()];
    rows.extend(zones.iter().map(|row| {
        let millis = row.worker_cpu_millis as f64;
        vec![
            row.zone.clone().unwrap_or_else(|| "(none)".into()),
            row.control_plane.to_string(),
            row.workers.to_string(),
            share(row.spot.to_string(), row.spot as f64, row.workers as f64),
            share(((millis / 100.0).round() / 10.0).to_string(), millis, cpu),
            row.lost.to_string(),
        ]
    }));
    table(&rows)
}

/// One row for each Service, workload or node, and for each rule about all the nodes.
fn risks(report: &Report) -> String {
    let mut subjects: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for finding in &report.findings {
        if matches!(finding.status, Status::Fail | Status::Warn) {
            let key = finding.subject().ok_or(finding.rule);
            subjects.entry(key).or_default().push(finding);
        }
    }
    if subjects.is_empty() {
        return "No risk was found.\n".into();
    }
    let worst_first = |finding: &Finding| (Reverse(finding.status), finding.rule);
    let mut groups: Vec<_> = subjects.into_values().collect();
    for group in &mut groups {
        group.sort_by_key(|finding| worst_first(finding));
    }
    groups.sort_by_key(|group| worst_first(group[0]));

    let header = ["STATUS", "WHAT", "RULES", "DETAIL"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for alike in groups.chunk_by(|a, b| worst_first(a[0]) == worst_first(b[0])) {
        rows.extend(alike.iter().take(MAX_ROWS).map(|group| row(group)));
        if let Some(next) = alike.get(MAX_ROWS) {
            rows.push(vec![
                next[0].status.as_str().into(),
                format!("{} more", alike.len() - MAX_ROWS),
                next[0].rule.as_str().into(),
                "-o json lists all".into(),
            ]);
        }
    }
    table(&rows)
}

/// The worst finding gives the detail. The others are only named.
fn row(findings: &[&Finding]) -> Vec<String> {
    let rules: Vec<_> = findings.iter().map(|f| f.rule.as_str()).collect();
    vec![
        findings[0].status.as_str().into(),
        findings[0].subject().unwrap_or("nodes".into()),
        rules.join(","),
        findings[0].message.clone(),
    ]
}

/// One line for each cause, with the rules that it leaves open.
fn unknowns(report: &Report) -> String {
    let mut causes: Vec<(&str, Vec<String>)> = Vec::new();
    for finding in report
        .findings
        .iter()
        .filter(|f| f.status == Status::Unknown)
    {
        let rule = finding.rule.as_str();
        let name = (finding.subject()).map_or(rule.into(), |of| format!("{rule} of {of}"));
        match causes.iter_mut().find(|(why, _)| *why == finding.message) {
            Some((_, names)) => names.push(name),
            None => causes.push((&finding.message, vec![name])),
        }
    }
    let line = |(why, names): &(&str, Vec<String>)| {
        printable(&format!("Unknown: {}: {why}", some_of(names))).into_owned() + "\n"
    };
    causes.iter().take(MAX_ROWS).map(line).collect()
}

fn totals(report: &Report) -> String {
    let mut text = String::new();
    let unchecked = [(Rule::MajorityNode, "pods"), (Rule::JobEviction, "Jobs")]
        .into_iter()
        .find(|(rule, _)| !report.checked.contains(rule));
    if let Some((_, kind)) = unchecked {
        text += &format!("No {kind} could be read, so the rules about them were left out.\n");
    }
    let total = |status: Status| {
        let rules = report
            .checked
            .iter()
            .filter(|r| report.status(**r) == status);
        format!("{} {}", rules.count(), status.as_str())
    };
    let totals = [Status::Fail, Status::Warn, Status::Unknown, Status::Pass].map(total);
    text += &format!("Rules: {}", totals.join(", "));
    if !report.waived.is_empty() {
        text += &format!("; {} waived", count(report.waived.len(), "finding"));
    }
    text + "\n"
}
