//! The findings about what is checked only on request.

use super::Findings;
use crate::doctor::facts::RequestedFacts;
use crate::doctor::finding::{DoctorFinding, FindingKind};

/// The findings about Azure, the webhooks and the node groups.
pub fn judge_requested(facts: &RequestedFacts) -> Vec<DoctorFinding> {
    let mut found = Findings::default();
    if let Some(azure) = &facts.azure {
        azure_access(&mut found, &azure.access_problems);
        for (pool, result) in &azure.pools {
            if let Err(why) = result {
                found.add(
                    FindingKind::PoolUnwritable,
                    format!("no node can be taken out of the pool {pool}: {why}"),
                    "do as that message says, or leave the pool out with `loadBalancer.pools`",
                );
            }
        }
    }
    for (index, result) in facts.webhooks.iter().flatten().enumerate() {
        if let Err(why) = result {
            found.add(
                FindingKind::WebhookFailing,
                format!("a test message to webhooks[{index}] failed: {why}"),
                "correct its URL and format, and let this process reach it",
            );
        }
    }
    for group in &facts.unused_groups {
        found.add(
            FindingKind::GroupUnused,
            format!("the node group {group} applies to no Node"),
            "unless its pool is empty for now, compare its `matchLabels` with `kubectl get nodes --show-labels`",
        );
    }
    found.0
}

pub(super) fn azure_access(found: &mut Findings, problems: &[String]) {
    if !problems.is_empty() {
        found.add(
            FindingKind::AzureAccessMissing,
            format!(
                "nodes may stay in their load balancers: {}",
                problems.join(". Also, ")
            ),
            "grant what is named; docs/load-balancer.md has the role and the identity",
        );
    }
}
