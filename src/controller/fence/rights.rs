//! Checks the rights that a fence needs, so that a missing one is named at start-up and not in an outage.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use lastcall_core::balancer::{ArmErrorKind, Group};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::Shared;
use crate::cloud::azure::arm::VmAddress;
use crate::kubernetes::{Kube, node_leases};

/// The token is renewed, and problems are looked at again, this often.
const UPKEEP: Duration = Duration::from_secs(30);
const RECHECK: Duration = Duration::from_mins(10);

/// The verb, resource and subresource of each request.
const NEEDED: [(&str, &str, &str); 8] = [
    ("patch", "nodes", ""),
    ("patch", "nodes", "status"),
    ("list", "pods", ""),
    ("delete", "pods", ""),
    ("patch", "pods", "status"),
    ("get", "leases", ""),
    ("list", "leases", ""),
    ("watch", "leases", ""),
];

/// The actions that are needed in each resource group.
type Needs = BTreeMap<Group, BTreeSet<&'static str>>;

pub async fn keep_checking(shared: &Shared) {
    let mut passed: Option<(Instant, Needs)> = None;
    let mut has_said_elsewhere = false;
    // The Nodes say which resource groups matter.
    let _ = timeout(UPKEEP, shared.nodes_listed.notified()).await;
    loop {
        let needs = needs(shared);
        let is_elsewhere = needs.is_empty() && shared.fencer().provider_ids().next().is_some();
        if is_elsewhere && !std::mem::replace(&mut has_said_elsewhere, true) {
            tracing::warn!(
                "no Node is an Azure VM, so none can be fenced: only Azure gives the proof"
            );
        }
        // The token's request would otherwise go to another cloud's metadata service.
        let mut problems = if needs.is_empty() {
            Vec::new()
        } else {
            token_problem(shared).await
        };
        let is_fresh = |(at, old): &(Instant, Needs)| at.elapsed() < RECHECK && *old == needs;
        if !problems.is_empty() || !passed.as_ref().is_some_and(is_fresh) {
            if problems.is_empty() {
                problems = missing_in_azure(shared, &needs).await;
            }
            problems.extend(missing_in_cluster(&shared.context.kube).await);
            passed = problems.is_empty().then(|| (Instant::now(), needs));
        }
        publish(shared, problems);
        let _ = timeout(UPKEEP, shared.nodes_listed.notified()).await;
    }
}

fn publish(shared: &Shared, problems: Vec<String>) {
    let context = &shared.context;
    let old = context.problems.send_replace(problems.clone());
    for problem in problems.iter().filter(|problem| !old.contains(problem)) {
        tracing::error!("fencing will not work: {problem}");
    }
    if problems.is_empty() && !old.is_empty() {
        tracing::info!("fencing has the rights that it needs now");
    }
    context.metrics.problems.set(problems.len() as i64);
}

fn needs(shared: &Shared) -> Needs {
    let mut needs = Needs::new();
    for address in shared.fencer().provider_ids().filter_map(VmAddress::of) {
        let actions = address.actions();
        needs.entry(address.group).or_default().extend(actions);
    }
    needs
}

async fn token_problem(shared: &Shared) -> Vec<String> {
    let result = match &shared.compute {
        Ok(compute) => compute.renew_token().await.map_err(|error| error.message),
        Err(why) => Err(why.clone()),
    };
    result.err().into_iter().collect()
}

async fn missing_in_azure(shared: &Shared, needs: &Needs) -> Vec<String> {
    let mut problems = Vec::new();
    let Ok(compute) = &shared.compute else {
        return problems;
    };
    for (group, actions) in needs {
        let actions = Vec::from_iter(actions.iter().copied());
        match compute.missing_rights(group, &actions).await {
            Ok(missing) => problems.extend(missing),
            Err(error) if matches!(error.kind, ArmErrorKind::Throttled(_)) => {}
            Err(error) => problems.push(format!("cannot check the rights on {group}: {error}")),
        }
    }
    problems
}

/// A review that fails counts as allowed.
async fn missing_in_cluster(kube: &Kube) -> Option<String> {
    let denial = async |(verb, resource, subresource): (&str, &str, &str)| {
        let mut what = json!({"verb": verb, "resource": resource, "subresource": subresource});
        let mut action = format!("{verb} {resource}/{subresource}");
        action = action.trim_end_matches('/').to_owned();
        if resource == "leases" {
            what["group"] = "coordination.k8s.io".into();
            what["namespace"] = node_leases::NAMESPACE.into();
            action = format!("{action} in {}", node_leases::NAMESPACE);
        }
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let review = json!({"spec": {"resourceAttributes": what}});
        let reply: Value = kube.post(path, &review).await.ok()?;
        (reply["status"]["allowed"] == false).then_some(action)
    };
    let denied = Vec::from_iter(join_all(NEEDED.map(denial)).await.into_iter().flatten());
    (!denied.is_empty()).then(|| {
        format!(
            "the controller may not {}; set config.recovery.mode to fence in the chart's values, which grants that",
            denied.join(", ")
        )
    })
}
