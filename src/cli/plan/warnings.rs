//! What in a plan an operator should look at.

use std::collections::BTreeMap;

use lastcall_core::pod::{Pdb, Pod, PodState};
use lastcall_core::report::{Report, Row};
use lastcall_core::text::span;
use lastcall_core::topology::some_of;
use serde::Serialize;

use crate::cli::report::is_cut;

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

/// Finds the grace periods that would be cut, and the PodDisruptionBudgets that would refuse.
pub fn about(report: &Report, pods: &[Pod], budgets: &[Pdb]) -> Vec<Warning> {
    let rows: BTreeMap<_, _> = report
        .rows
        .iter()
        .map(|row| (&row.record.name, row))
        .collect();
    let running = pods.iter().filter(|pod| pod.state == PodState::Running);
    let stopped: Vec<_> = running
        .filter_map(|pod| Some((pod, *rows.get(&pod.full_name())?)))
        .collect();
    let rows_where = |test: &dyn Fn(&Pod, &Row) -> bool| -> Vec<&Row> {
        let matching = stopped.iter().filter(|(pod, row)| test(pod, row));
        matching.map(|(_, row)| *row).collect()
    };

    let mut warnings = Vec::from_iter(Warning::new(
        "grace",
        &rows_where(&|_, row| is_cut(row)),
        "the grace period may not fit for",
        "if that time is needed, use an earlier phase or give the phase more `time`",
    ));
    for budget in budgets {
        let covered = rows_where(&|pod, _| budget.pods.covers(pod));
        if covered.len() > budget.allowed as usize {
            let before = format!(
                "the budget {}/{} allows {} of {} evictions now, for",
                budget.pods.namespace,
                budget.name,
                budget.allowed,
                covered.len(),
            );
            warnings.extend(Warning::new(
                "budget",
                &covered,
                &before,
                &if_still_refused(&covered),
            ));
        }
    }
    let doubled = rows_where(&|pod, _| budgets.iter().filter(|b| b.pods.covers(pod)).count() > 1);
    let before = "more than one budget, which makes Kubernetes refuse every eviction, covers";
    warnings.extend(Warning::new(
        "budget",
        &doubled,
        before,
        &if_still_refused(&doubled),
    ));
    warnings
}

fn if_still_refused(rows: &[&Row]) -> String {
    match rows.iter().filter_map(|row| row.override_after).min() {
        Some(after) => format!(
            "a pod that is still refused is deleted, from +{}",
            span(after)
        ),
        None => "a pod that is still refused keeps running, as budgets are respected".into(),
    }
}
