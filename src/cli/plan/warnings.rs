//! What in a plan someone can act on. Each warning ends with what to do.

use std::collections::BTreeMap;

use lastcall_core::forecast::{Cause, DarkService, Forecast, Obstacle};
use lastcall_core::report::Row;
use lastcall_core::text::span;
use lastcall_core::topology::some_of;
use serde::Serialize;

use crate::cli::report;

#[derive(Serialize)]
pub struct Warning {
    kind: &'static str,
    pods: Vec<String>,
    pub message: String,
}

impl Warning {
    /// A warning about a VM tag that is ignored.
    pub fn tag(message: String) -> Self {
        Self {
            kind: "tag",
            pods: Vec::new(),
            message,
        }
    }

    fn new(kind: &'static str, rows: &[&Row], before: &str, after: &str) -> Option<Self> {
        let pods: Vec<_> = rows.iter().map(|row| row.record.name.clone()).collect();
        let message = format!("{before} {}; {after}", some_of(&pods));
        (!pods.is_empty()).then_some(Self {
            kind,
            pods,
            message,
        })
    }
}

pub fn about(forecast: &Forecast) -> Vec<Warning> {
    let mut warnings = Vec::from_iter(cut_grace(forecast));
    warnings.extend(budgets(forecast));
    warnings.extend(forecast.dark.iter().map(dark_service));
    let problems = forecast.report.annotation_problems.iter();
    warnings.extend(problems.map(|bad| Warning {
        kind: "annotation",
        pods: vec![bad.pod.clone()],
        message: format!("{}: {}", bad.pod, bad.problem),
    }));
    warnings
}

/// Nearly every pod has the default grace period, which never fits a preemption. So only a time that
/// someone has chosen is worth a warning.
fn cut_grace(forecast: &Forecast) -> Option<Warning> {
    let gets_too_little = |row: &&Row| {
        // A pod that is terminating already has a grace period that the drain did not set.
        let is_asked = row.record.asked_ms.is_some();
        let times = row.record.grace.zip(row.needs);
        is_asked && times.is_some_and(|(given, needs)| given < needs.as_secs())
    };
    let rows: Vec<_> = forecast
        .report
        .rows
        .iter()
        .filter(gets_too_little)
        .collect();
    Warning::new(
        "grace",
        &rows,
        "the grace period may not fit for",
        "say what is really needed with `lastcall/stop-time`, use an earlier phase, or give the phase more `time`",
    )
}

/// A budget that only makes a pod wait for a replacement is doing its job.
fn budgets(forecast: &Forecast) -> Vec<Warning> {
    let mut by_obstacle = BTreeMap::<_, Vec<_>>::new();
    for row in &forecast.report.rows {
        let refusal = forecast.refusals.get(&row.record.name);
        if let Some(refusal) = refusal.filter(|it| !it.relents_in_time) {
            by_obstacle.entry(&refusal.obstacle).or_default().push(row);
        }
    }
    let warning = |(obstacle, rows): (&Obstacle, Vec<&Row>)| {
        let (before, fix) = match obstacle {
            Obstacle::Budget {
                name,
                allowed,
                needed,
            } => (
                format!(
                    "the budget {name} allows {allowed} of {needed} evictions now, and would refuse"
                ),
                "Run more replicas on other nodes, or loosen the budget",
            ),
            Obstacle::SeveralBudgets => (
                "more than one budget, which makes Kubernetes refuse every eviction, covers".into(),
                "Keep one of the budgets",
            ),
        };
        let after = format!("{}. {fix}", if_still_refused(&rows));
        Warning::new("budget", &rows, &before, &after)
    };
    by_obstacle.into_iter().filter_map(warning).collect()
}

fn if_still_refused(rows: &[&Row]) -> String {
    let deleted = rows
        .iter()
        .filter_map(|row| row.override_after.and(row.stopped_after));
    match deleted.min() {
        Some(after) => format!(
            "a pod that is still refused is deleted, from +{}",
            span(after)
        ),
        None => "a pod that is still refused keeps running, as budgets are respected".into(),
    }
}

fn dark_service(dark: &DarkService) -> Warning {
    let fix = match dark.cause {
        Cause::NoOtherNode => "Add a node",
        Cause::SlowStart { .. } => {
            "Run a replica on another node, or let the pod wait longer with `lastcall/stop-time`"
        }
        _ => "Run a replica on another node",
    };
    Warning {
        kind: "service",
        pods: dark.pods.clone(),
        message: format!("{}. {fix}", report::dark_service(dark)),
    }
}
