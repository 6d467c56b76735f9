//! Plans as text and as JSON.

use std::time::Duration;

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
    text += &match &plan.report {
        Some(report) => report::foreseen(report),
        None => "The settings ignore this event, so nothing is stopped.\n".into(),
    };
    for warning in &plan.warnings {
        let label = Style::Warning.paint("Warning:");
        text += &format!("\n{label} {}\n", printable(&warning.message));
    }
    match plan.losses.as_deref() {
        None => {}
        Some([]) => text += "\nLosing this node adds no failure to `lastcall check`.\n",
        Some(losses) => {
            text += &format!("\n{}\n", Style::Bad.paint("If this node is lost:"));
            text.extend(losses.iter().map(|loss| format!("  - {loss}\n")));
        }
    }
    text
}

/// The same facts as [`text`], for programs.
pub fn json(plans: &[Plan], config: &str, gaps: &[String]) -> String {
    let node = |plan: &Plan| {
        let report = plan.report.as_ref();
        json!({
            "node": plan.node,
            "nodeGroup": plan.group,
            "drains": report.is_some(),
            "noticeSeconds": report.map(|report| report.given.as_secs_f64()),
            "usableSeconds": report.map(|report| report.usable.as_secs_f64()),
            "items": Vec::from_iter(report.iter().flat_map(|report| &report.rows).map(item)),
            "leftAlone": report.map_or(&[][..], |report| &report.left_alone),
            "warnings": plan.warnings,
            "ifLost": plan.losses,
        })
    };
    let nodes: Vec<_> = plans.iter().map(node).collect();
    format!(
        "{:#}\n",
        json!({"config": config, "nodes": nodes, "notes": gaps})
    )
}

fn item(row: &Row) -> Value {
    let seconds = |duration: Option<Duration>| duration.map(|duration| duration.as_secs_f64());
    json!({
        "kind": row.record.kind,
        "name": row.record.name,
        "phase": row.record.phase,
        "latestStartSeconds": seconds(row.record.asked_ms.map(Duration::from_millis)),
        "graceSeconds": row.record.grace,
        "ownGraceSeconds": row.own_grace.map(|grace| grace.as_secs()),
        "waitsForAck": row.waits_for_ack,
        "waitsForVolume": row.has_volume,
        "overrideAfterSeconds": seconds(row.override_after),
    })
}
