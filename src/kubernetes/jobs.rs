//! Reads how a Job counts its pods' failures.

use lastcall_core::topology::{FailureAction, FailureMatch, FailureRule, Job, WorkloadRef};
use serde::Deserialize;

use super::meta::{Condition, Meta};

const DEFAULT_BACKOFF_LIMIT: u32 = 6;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireJob {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    backoff_limit: Option<u32>,
    backoff_limit_per_index: Option<u32>,
    pod_failure_policy: Policy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    action: String,
    on_exit_codes: Option<ExitCodes>,
    on_pod_conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExitCodes {
    operator: String,
    values: Vec<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    failed: u32,
    conditions: Vec<Condition>,
}

impl WireJob {
    /// The Job, unless it has finished.
    pub fn into_unfinished(self) -> Option<Job> {
        let Self {
            metadata: meta,
            spec,
            status,
        } = self;
        let is_over = |c: &Condition| c.affirms("Complete") || c.affirms("Failed");
        if status.conditions.iter().any(is_over) {
            return None;
        }
        let cron = meta.owner_references.iter().find(|o| o.kind == "CronJob");
        let limit = spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT);
        let rules = spec.pod_failure_policy.rules.into_iter();
        Some(Job {
            workload: WorkloadRef {
                namespace: meta.namespace_or_default().into(),
                name: cron.map_or(&meta.name, |cron| &cron.name).clone(),
                kind: cron.map_or("Job", |_| "CronJob").into(),
            },
            retries_left: (spec.backoff_limit_per_index)
                .unwrap_or(limit.saturating_sub(status.failed)),
            failure_policy: rules.map(FailureRule::from).collect(),
            waived: meta.annotations.waived_rules(),
        })
    }
}

impl From<Rule> for FailureRule {
    fn from(rule: Rule) -> Self {
        // The status defaults to `True`.
        let is_disruption = |c: &Condition| {
            c.affirms("DisruptionTarget") || (c.r#type == "DisruptionTarget" && c.status.is_empty())
        };
        Self {
            action: match &*rule.action {
                "Ignore" => FailureAction::Ignore,
                "FailJob" | "FailIndex" => FailureAction::Fail,
                _ => FailureAction::Count,
            },
            on: match rule.on_exit_codes {
                Some(codes) if codes.operator == "NotIn" => {
                    FailureMatch::ExitCodeNotIn(codes.values)
                }
                Some(codes) => FailureMatch::ExitCodeIn(codes.values),
                None if rule.on_pod_conditions.iter().any(is_disruption) => {
                    FailureMatch::DisruptionTarget
                }
                None => FailureMatch::OtherCondition,
            },
        }
    }
}
