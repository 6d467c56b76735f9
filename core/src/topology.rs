//! Finds what breaks if a node, a host or a zone goes. No drain waits for the result, but a turn does.
//!
//! A `Scenario` says which nodes count as lost. The rules about nodes are in `distribution`,
//! those about Services in `placement`, `auto` and `same_zone`, and those about workloads in `fit`,
//! `majority` and `job_eviction`.

mod auto;
mod cluster;
mod distribution;
mod finding;
mod fit;
mod hints;
mod job_eviction;
mod majority;
mod placement;
mod report;
mod same_zone;
mod scenario;
mod turn;
mod waiver;
mod wording;
mod workloads;

use std::collections::{HashMap, HashSet};

pub use cluster::{Cluster, Endpoint, Family, Host, Node, Routing, Service, Without};
pub use finding::{Finding, Load, Rule, ServiceRef, Status};
pub use report::{Hints, LossReason, Lost, Report, ZoneRow};
use scenario::{Fate, Scenario};
pub use turn::{Objection, TurnCheck};
pub use waiver::Waiver;
pub use wording::{count, some_of};
pub use workloads::{
    Capacity, FailureAction, FailureMatch, FailureRule, Job, Needs, PlacedPod, Resources,
    Toleration, WorkloadRef, Workloads,
};

/// Applies the rules about nodes and Services. Nodes that are draining, NotReady or in `without`
/// count as lost.
pub fn check(cluster: &Cluster, without: &[Without]) -> Report {
    evaluate(cluster, removed(without))
}

/// Applies the rules about workloads too, as far as `workloads` has what they read.
pub fn check_all(cluster: &Cluster, workloads: &Workloads, without: &[Without]) -> Report {
    let mut report = check(cluster, without);
    let scenario = Scenario::new(&cluster.nodes, removed(without));
    let Workloads { pods, jobs, .. } = workloads;
    if !pods.is_empty() {
        report
            .checked
            .extend([Rule::FitElsewhere, Rule::MajorityNode, Rule::MajoritySpot]);
        report.findings.extend(fit::check(&scenario, workloads));
    }
    let annotated = pods.iter().filter(|pod| !pod.waived.is_empty());
    let waived: HashMap<_, _> = annotated
        .map(|pod| (&pod.workload, &pod.waived[..]))
        .collect();
    for finding in majority::check(&scenario, pods) {
        let annotation = waived.get(&finding.workload).copied();
        report.add_unless_waived(finding, annotation.unwrap_or_default());
    }
    // An export does not say whether it has no Jobs or left them out, but their pods do.
    let is_of_job = |pod: &PlacedPod| pod.workload.as_ref().is_some_and(|w| w.kind == "Job");
    if !jobs.is_empty() || !(pods.is_empty() || pods.iter().any(is_of_job)) {
        report.checked.push(Rule::JobEviction);
    }
    let mut named = HashSet::new();
    for job in jobs {
        if let Some(finding) = job_eviction::check(job).filter(|_| named.insert(&job.workload)) {
            report.add_unless_waived(finding, &job.waived);
        }
    }
    report.sort();
    report
}

fn removed(without: &[Without]) -> impl Fn(&Node) -> Fate {
    |node| {
        if without.iter().any(|w| w.matches(node)) {
            Fate::Removed
        } else {
            Fate::AsIs
        }
    }
}

/// The failures that losing this node adds, whether or not its drain has begun.
pub fn losing(cluster: &Cluster, node: &str) -> Vec<Finding> {
    losing_all(cluster, &HashSet::from([node]))
}

/// The failures that losing all of these nodes together adds.
pub fn losing_all(cluster: &Cluster, nodes: &HashSet<&str>) -> Vec<Finding> {
    let failures = |fate| {
        let report = evaluate(cluster, |node| {
            if nodes.contains(&*node.name) {
                fate
            } else {
                Fate::AsIs
            }
        });
        report
            .findings
            .into_iter()
            .filter(|f| f.status == Status::Fail)
    };
    let key = |f: &Finding| (f.rule, f.service.clone(), f.zones.clone());
    let known: HashSet<_> = failures(Fate::Spared).map(|f| key(&f)).collect();
    failures(Fate::Drained)
        .filter(|f| !known.contains(&key(f)))
        .collect()
}

fn evaluate(cluster: &Cluster, fate: impl Fn(&Node) -> Fate) -> Report {
    let scenario = Scenario::new(&cluster.nodes, fate);
    let mut report = Report {
        zones: report::grid(&scenario),
        lost: report::lost(&scenario),
        services: cluster.services.as_ref().ok().map(Vec::len),
        findings: distribution::check(&scenario),
        waived: Vec::new(),
        hints: Vec::new(),
        checked: Rule::NODES.into_iter().chain(Rule::SERVICES).collect(),
    };
    match &cluster.services {
        Ok(services) => check_services(&scenario, services, &mut report),
        Err(why) => report
            .findings
            .extend(Rule::SERVICES.map(|rule| Finding::new(rule, Status::Unknown, why))),
    }
    report.sort();
    report
}

fn check_services<'a>(scenario: &'a Scenario<'a>, services: &'a [Service], report: &mut Report) {
    let mut auto = auto::Auto::new(scenario);
    let same_zone = same_zone::SameZone::new(scenario);
    let no_slices = [Family::default()];
    for service in services {
        let mut found = Vec::new();
        let families = match service.families.as_slice() {
            [] => &no_slices,
            families => families,
        };
        for family in families {
            let endpoints = scenario.endpoints(family);
            placement::check(scenario, &endpoints, &mut found);
            match service.routing {
                Routing::Anywhere => {}
                Routing::SameZone => found.extend(same_zone.check(&endpoints)),
                Routing::Auto => {
                    let auto::HasHints { now, after } = auto.check(family, &endpoints, &mut found);
                    report.hints.push(Hints {
                        service: service.into(),
                        address_type: family.address_type.to_string(),
                        now,
                        after,
                    });
                }
            }
        }
        // Both families of a dual-stack Service usually fail alike, so only the worst finding
        // of each rule is kept.
        found.sort_by_key(|f| (f.rule, std::cmp::Reverse(f.status)));
        found.dedup_by_key(|f| f.rule);
        for mut finding in found {
            finding.service = Some(service.into());
            report.add_unless_waived(finding, &service.waived);
        }
    }
}

#[cfg(test)]
mod tests;
