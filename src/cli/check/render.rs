//! Prints a topology report as text or JSON.

use lastcall_core::text::{printable, table};
use lastcall_core::topology::{LossReason, Report, Rule, Status, Without, ZoneRow, count, some_of};
use serde::Serialize;

/// The table shows this many findings for each rule. The JSON has them all.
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
        rules: Rule::all().map(summary).collect(),
        report,
    };
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}

/// The lost nodes, the table of zones, the findings and the totals.
pub fn text(report: &Report, without: &[Without]) -> String {
    let total = |status| Rule::all().filter(|r| report.status(*r) == status).count();
    let totals = [Status::Fail, Status::Unknown, Status::Warn, Status::Pass]
        .map(|status| format!("{} {}", total(status), status.as_str()));
    let parts = [
        losses(report, without),
        grid(&report.zones),
        findings(report),
        format!("Rules: {}\n", totals.join(", ")),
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

fn findings(report: &Report) -> String {
    let row = |status: &str, rule: &str, detail| vec![status.into(), rule.into(), detail];
    let mut rows = vec![row("STATUS", "RULE", "DETAIL".to_owned())];
    for findings in report.findings.chunk_by(|a, b| a.rule == b.rule) {
        let first = &findings[0];
        // If the Services could not be read, every rule about them has the same message.
        if report.services.is_none() && Rule::SERVICES.contains(&first.rule) {
            rows.push(row(first.status.as_str(), "(Services)", first.to_string()));
            break;
        }
        let rule = first.rule.as_str();
        let shown = findings.iter().take(MAX_ROWS);
        rows.extend(shown.map(|f| row(f.status.as_str(), rule, f.to_string())));
        if let Some(next) = findings.get(MAX_ROWS) {
            let more = count(findings.len() - MAX_ROWS, "more Service");
            rows.push(row(
                next.status.as_str(),
                rule,
                format!("and {more}; -o json lists all"),
            ));
        }
    }
    let passed = |rule: &Rule| report.status(*rule) == Status::Pass;
    if let Some(services) = report
        .services
        .filter(|_| Rule::SERVICES.iter().all(passed))
    {
        let detail = format!("nothing found in {}", count(services, "Service"));
        rows.push(row("pass", "(Services)", detail));
    }
    table(&rows)
}
