//! What `lastcall doctor` prints: what it saw, and then its findings.

use std::collections::BTreeMap;
use std::time::Duration;

use lastcall_core::config::Settings;
use lastcall_core::text::{printable, span, table};
use serde_json::json;

use crate::cloud::Cloud;
use crate::doctor::{self, ClusterFacts, DoctorFinding, Facts, RequestedFacts, Severity};
use crate::os::facts::{ShutdownFacts, SystemdFacts};

type Row = (&'static str, String);

pub struct Report {
    seen: Vec<Row>,
    findings: Vec<DoctorFinding>,
}

impl Report {
    pub fn of_node(facts: &Facts, settings: &Settings) -> Self {
        Self {
            seen: summary(facts),
            findings: doctor::judge(facts, settings),
        }
    }

    pub fn of_controller(nodes: usize, facts: &RequestedFacts) -> Self {
        let mut seen = vec![("nodes", nodes.to_string())];
        if facts.azure.is_none() {
            seen.push((
                "pools",
                "not checked, since loadBalancer.mode is not adminState".into(),
            ));
        }
        seen.extend(requested(facts));
        Self {
            seen,
            findings: doctor::judge_requested(facts),
        }
    }

    pub fn problems(&self) -> usize {
        let severities = self.findings.iter().map(|finding| finding.kind.severity());
        severities.filter(|s| *s == Severity::Problem).count()
    }

    pub fn text(&self) -> String {
        let rows = self
            .seen
            .iter()
            .map(|(key, value)| vec![key.to_string(), value.clone()]);
        let mut out = table(&Vec::from_iter(rows));
        for DoctorFinding { kind, detail, fix } in &self.findings {
            out += &format!(
                "\n{}: {}\n  {}\n  fix: {}\n",
                kind.severity(),
                kind.name(),
                printable(detail),
                printable(fix)
            );
        }
        out + &match self.problems() {
            0 => "\nNo problem found.\n".into(),
            1 => "\n1 problem.\n".into(),
            many => format!("\n{many} problems.\n"),
        }
    }

    pub fn json(&self) -> serde_json::Value {
        let findings = self.findings.iter().map(|DoctorFinding { kind, detail, fix }| {
            json!({"finding": kind.name(), "severity": kind.severity(), "detail": detail, "fix": fix})
        });
        let seen = BTreeMap::from_iter(self.seen.iter().cloned());
        json!({"seen": seen, "findings": findings.collect::<Vec<_>>()})
    }
}

/// The names and values at the top of the report, which show what was seen.
fn summary(facts: &Facts) -> Vec<Row> {
    let Facts { imds, host, .. } = facts;
    let vm = imds.vm_name.clone().and_then(Result::ok);
    let events = if imds.cloud == Cloud::None {
        "not polled"
    } else if imds.events_error.is_some() {
        "unreadable"
    } else {
        "readable"
    };
    let mut rows = vec![
        ("cloud", imds.cloud.to_string()),
        ("vm", vm.unwrap_or_else(unknown)),
        ("events", events.into()),
    ];
    match &host.shutdown {
        ShutdownFacts::Systemd(systemd) => rows.extend(systemd_rows(systemd)),
        ShutdownFacts::Service(Err(_)) => rows.push(("service", "not running".into())),
        ShutdownFacts::Service(Ok(state)) => rows.extend([
            ("service", "running".into()),
            ("limit", span(Duration::from_millis(state.limit_ms.into()))),
        ]),
    }
    if let Some(ClusterFacts::Reached(api)) = &facts.cluster {
        let node = api.node.as_ref().map(|node| node.name.clone());
        rows.push(("node", node.unwrap_or_else(unknown)));
        let controller = match &api.controller {
            Some(Ok(leader)) => leader,
            Some(Err(_)) => "none",
            None => "not checked, since its Lease cannot be read from here",
        };
        rows.push(("controller", controller.into()));
    }
    rows.extend(requested(&facts.on_request));
    rows
}

fn unknown() -> String {
    "unknown".into()
}

fn systemd_rows(host: &SystemdFacts) -> [Row; 4] {
    let logind = host.logind.as_ref().ok();
    let limit = logind.map(|logind| {
        let source = match &host.limit_file {
            Some(winner) if winner.limit == logind.limit => {
                format!("set by {}", winner.file.display())
            }
            Some(winner) => format!(
                "though {} says {}",
                winner.file.display(),
                span(winner.limit)
            ),
            None => "from logind.conf or systemd's default".into(),
        };
        format!("{}, {source}", span(logind.limit))
    });
    let holders = logind.map(|logind| {
        if logind.lock_holders.is_empty() {
            "none".into()
        } else {
            logind.lock_holders.join(", ")
        }
    });
    [
        (
            "systemd",
            host.systemd_version.clone().unwrap_or_else(unknown),
        ),
        ("locks", holders.unwrap_or_else(unknown)),
        ("limit", limit.unwrap_or_else(unknown)),
        (
            "hold unit",
            if host.has_hold { "in place" } else { "none" }.into(),
        ),
    ]
}

fn requested(facts: &RequestedFacts) -> Vec<Row> {
    let mut rows = Vec::new();
    if let Some(azure) = &facts.azure {
        let written = azure
            .pools
            .iter()
            .filter(|(_, result)| result.is_ok())
            .count();
        rows.push((
            "pools",
            format!("{written} of {} can be written", azure.pools.len()),
        ));
    }
    if let Some(results) = &facts.webhooks {
        let taken = results.iter().flatten().count();
        rows.push((
            "webhooks",
            format!("{taken} of {} took a test message", results.len()),
        ));
    }
    rows
}
