//! The rule `job-eviction`: whether a Job would count an eviction as a failure of its own.

use super::finding::{Finding, Rule, Status};
use super::wording::count;
use super::workloads::{FailureAction, FailureMatch, Job};

/// A container that is stopped ends by SIGTERM or by SIGKILL.
const EXIT_CODES: [i32; 2] = [128 + 15, 128 + 9];
const FIX: &str = "begin its podFailurePolicy with `Ignore` on the condition DisruptionTarget";

pub(super) fn check(job: &Job) -> Option<Finding> {
    let actions = EXIT_CODES.map(|code| action(job, code));
    if actions
        .iter()
        .all(|action| *action == FailureAction::Ignore)
    {
        return None;
    }
    let kind = &job.workload.kind;
    let cost = if job.retries_left == 0 || actions.contains(&FailureAction::Fail) {
        format!("one eviction would fail the {kind}")
    } else {
        let evictions = count(job.retries_left as usize + 1, "eviction");
        format!("{evictions} would fail the {kind}")
    };
    Some(Finding {
        workload: Some(job.workload.clone()),
        ..Finding::new(Rule::JobEviction, Status::Warn, format!("{cost}; {FIX}"))
    })
}

/// What the Job controller does about an evicted pod. The first rule that matches decides.
fn action(job: &Job, exit_code: i32) -> FailureAction {
    let first = job.failure_policy.iter().find(|rule| match &rule.on {
        FailureMatch::DisruptionTarget => true,
        FailureMatch::OtherCondition => false,
        FailureMatch::ExitCodeIn(codes) => codes.contains(&exit_code),
        FailureMatch::ExitCodeNotIn(codes) => !codes.contains(&exit_code),
    });
    first.map_or(FailureAction::Count, |rule| rule.action)
}
