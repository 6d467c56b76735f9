//! Plans as text and as JSON.

use std::time::Duration;

use lastcall_core::forecast::Forecast;
use lastcall_core::replace::Verdict;
use lastcall_core::report::Row;
use lastcall_core::text::printable;
use serde_json::{Value, json};

use super::Plan;
use crate::cli::report;
use crate::cli::style::Style;

/// `config` says where the config came from, and `gaps` what could not be read.
pub fn text(plans: &[Plan], config: &str, gaps: &[String]) -> String {
    let mut parts: Vec<_> = plans.iter().map(|plan| node_text(plan, config)).collect();
    parts.extend(gaps.iter().map(|gap| format!("Note: {}\n", printable(gap))));
    parts.join("\n")
}

fn node_text(plan: &Plan, config: &str) -> String {
    let group = plan
        .group
        .as_ref()
        .map(|group| format!(", node group {group}"));
    let heading = format!(
        "Node {}{}, with {config}",
        plan.node,
        group.unwrap_or_default()
    );
    let mut text = Style::Heading.paint(&printable(&heading)) + "\n";
    text += &match &plan.forecast {
        Some(forecast) => report::planned(forecast),
        None => "The settings ignore this event, so nothing is stopped.\n".into(),
    };
    for warning in &plan.warnings {
        let label = Style::Warning.paint("Warning:");
        text += &format!("\n{label} {}\n", printable(&warning.message));
    }
    let Some(losses) = &plan.losses else {
        return text;
    };
    if losses.all().next().is_none() {
        text += "\nLosing this node adds no failure to `lastcall check`.\n";
    }
    for (heading, findings) in [
        (Style::Bad.paint("If this node is lost:"), &losses.breaking),
        ("Until the replacements are Ready:".into(), &losses.passing),
    ] {
        if !findings.is_empty() {
            text += &format!("\n{heading}\n");
            text.extend(findings.iter().map(|loss| format!("  - {loss}\n")));
        }
    }
    text
}

/// The same facts as [`text`], for programs.
pub fn json(plans: &[Plan], config: &str, gaps: &[String]) -> String {
    let node = |plan: &Plan| {
        let forecast = plan.forecast.as_ref();
        let report = forecast.map(|forecast| &forecast.report);
        let items = forecast
            .iter()
            .flat_map(|all| all.report.rows.iter().map(|row| item(row, all)));
        json!({
            "node": plan.node,
            "nodeGroup": plan.group,
            "drains": report.is_some(),
            "noticeSeconds": report.map(|report| report.given.as_secs_f64()),
            "usableSeconds": report.map(|report| report.usable.as_secs_f64()),
            "items": Vec::from_iter(items),
            "leftAlone": report.map_or(&[][..], |report| &report.left_alone),
            "darkServices": forecast.map_or(Vec::new(), report::dark_services_json),
            "warnings": plan.warnings,
            "ifLost": plan.losses.as_ref().map(|losses| Vec::from_iter(losses.all())),
        })
    };
    let nodes: Vec<_> = plans.iter().map(node).collect();
    format!(
        "{:#}\n",
        json!({"config": config, "nodes": nodes, "notes": gaps})
    )
}

fn item(row: &Row, forecast: &Forecast) -> Value {
    let name = &row.record.name;
    let verdict = forecast.replacements.get(name);
    let known = verdict.filter(|verdict| **verdict != Verdict::Unknown);
    let seconds = |duration: Option<Duration>| duration.map(|duration| duration.as_secs_f64());
    json!({
        "kind": row.record.kind,
        "name": name,
        "phase": row.record.phase,
        "latestStartSeconds": seconds(row.record.asked_ms.map(Duration::from_millis)),
        "stops": row.stopped_after.is_some(),
        "graceSeconds": row.record.grace,
        "ownGraceSeconds": row.own_grace.map(|grace| grace.as_secs()),
        "waitsForAck": row.waits_for_ack,
        "waitsForVolume": row.has_volume,
        "overrideAfterSeconds": seconds(row.override_after),
        "refusedByBudget": forecast.refusals.contains_key(name),
        "replacedFirst": known.map(Verdict::is_released),
        "replacedFirstReason": verdict.map(Verdict::why),
    })
}
