//! Turns facts into findings, each with its fix. This module does no I/O.

mod cloud;
mod cluster;
mod host;
mod requested;

use lastcall_core::config::{EventAction, Settings};

pub use self::requested::judge_requested;
use super::facts::{ClusterFacts, Facts};
use super::finding::{DoctorFinding, FindingKind, Severity};
use crate::cloud::Cloud;

#[derive(Default)]
struct Findings(Vec<DoctorFinding>);

impl Findings {
    fn add(&mut self, kind: FindingKind, detail: impl Into<String>, fix: impl Into<String>) {
        self.0.push(DoctorFinding {
            kind,
            detail: detail.into(),
            fix: fix.into(),
        });
    }
}

/// Returns every finding: the problems first, and then the notes.
pub fn judge(facts: &Facts, settings: &Settings) -> Vec<DoctorFinding> {
    let mut found = Findings(judge_requested(&facts.on_request));
    if let Some(why) = &facts.config_error {
        found.add(
            FindingKind::ConfigInvalid,
            why,
            "correct the file; `lastcall config` checks it, and with --values a chart's values",
        );
    }
    let api = match &facts.cluster {
        Some(ClusterFacts::Reached(api)) => Some(&**api),
        _ => None,
    };
    let cloud = facts.imds.cloud;
    cloud::metadata(&mut found, &facts.imds, api);
    cloud::azure_only_settings(&mut found, cloud, settings);
    if settings.events.shutdown.action == EventAction::Drain {
        let is_gke = api
            .and_then(|api| api.node.as_ref())
            .is_some_and(cloud::is_gke);
        host::shutdown(&mut found, &facts.host.shutdown, settings, is_gke);
    }
    if settings.events.preempt.action == EventAction::Ignore {
        found.add(
            FindingKind::PreemptIgnored,
            "a Spot eviction starts no drain here",
            "unless that is meant, remove `events.preempt.action` from the config and the VM's tags",
        );
    }
    host::tasks(&mut found, &facts.host);
    let mut phases = settings.phases.iter();
    let has_tasks = phases.any(|phase| !phase.units.is_empty() || !phase.commands.is_empty());
    match &facts.cluster {
        Some(facts) => cluster::judge(&mut found, facts, settings, cloud),
        None if !has_tasks => {
            found.add(
                FindingKind::NothingToStop,
                "no phase has units or commands, so a drain stops nothing",
                "list them under `phases` in the config",
            );
        }
        None => {}
    }
    found.0.sort_by_key(|finding| finding.kind);
    found.0
}

/// Whether the cluster's facts, taken alone, show no problem.
pub fn cluster_is_fine(facts: &ClusterFacts, settings: &Settings, cloud: Cloud) -> bool {
    let mut found = Findings::default();
    cluster::judge(&mut found, facts, settings, cloud);
    found
        .0
        .iter()
        .all(|finding| finding.kind.severity() == Severity::Note)
}
