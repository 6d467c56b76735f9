//! Protects the last backend of a pool, and of each `Local` Service in it.
//!
//! Azure accepts no connection once every backend is `Down`, so one stays even if it is marked.
//! The one that stays is the Ready node that will last longest, even if it is `Down` now.

use std::collections::HashMap;

use jiff::Timestamp;

use super::backend::Backend;
use super::members::{Cluster, Member};
use crate::config;
use crate::protocol::{DRAINING, Node, OTHER_DRAINERS_TAINTS, Reason, Taint};

/// Changes the plan for `backends` so that the pool and its Services each keep one.
/// `siblings` are the names of all pools of the same load balancer.
pub fn protect(cluster: &Cluster, pool: &str, siblings: &[&str], backends: &mut [Backend]) {
    let loses_a_node = backends
        .iter()
        .any(|b| b.will_be_down && b.member.is_some());
    if !loses_a_node {
        return;
    }
    protect_services(cluster, pool, siblings, backends);
    let all: Vec<_> = (0..backends.len()).collect();
    keep_one(cluster, backends, &all, || format!("pool {pool}"));
}

fn protect_services(cluster: &Cluster, pool: &str, siblings: &[&str], backends: &mut [Backend]) {
    if cluster.services.is_empty() {
        return;
    }
    let mut by_node = HashMap::<&str, Vec<usize>>::new();
    for (index, backend) in backends.iter().enumerate() {
        if let Some(member) = backend.member {
            by_node.entry(&member.node.name).or_default().push(index);
        }
    }
    let is_private = cluster.services.keys().any(|name| is_pool_of(pool, name));
    for (name, nodes) in cluster.services {
        // A Service with a pool of its own uses no other, and shares that one with no one.
        let uses_pool = if is_private {
            is_pool_of(pool, name)
        } else {
            !siblings.iter().any(|sibling| is_pool_of(sibling, name))
        };
        if uses_pool {
            let hosts = nodes.iter().filter_map(|node| by_node.get(node.as_str()));
            let hosts: Vec<_> = hosts.flatten().copied().collect();
            keep_one(cluster, backends, &hosts, || format!("Service {name}"));
        }
    }
}

/// The cloud provider names a Service's own pools `namespace-name` and `namespace-name-ipv6`.
fn is_pool_of(pool: &str, service: &str) -> bool {
    let (namespace, name) = service.split_once('/').unwrap_or_default();
    let suffix = pool
        .strip_prefix(namespace)
        .and_then(|rest| rest.strip_prefix('-')?.strip_prefix(name));
    suffix.is_some_and(|suffix| suffix.is_empty() || suffix.eq_ignore_ascii_case("-ipv6"))
}

/// Makes sure that one of the backends at the indexes in `group` goes on serving.
fn keep_one(
    cluster: &Cluster,
    backends: &mut [Backend],
    group: &[usize],
    what: impl FnOnce() -> String,
) {
    let has_unmarked = |backends: &[Backend]| {
        let mut group = group.iter().map(|&index| &backends[index]);
        group.any(|backend| !backend.is_marked() && backend.will_serve(cluster.role))
    };
    if has_unmarked(backends) {
        return;
    }
    // Nodes that are only waiting out `restoreAfter` are a better bet than one that is going away.
    for &index in group {
        if backends[index].member.is_some_and(Member::may_return) {
            backends[index].will_be_down = false;
        }
    }
    if has_unmarked(backends) {
        return;
    }

    let marked = group.iter().filter_map(|&index| {
        let member = backends[index]
            .member
            .filter(|member| member.mark.is_some())?;
        Some((index, member))
    });
    // Between equals, the choice that needs no write wins.
    let best = marked.max_by_key(|&(index, member)| {
        let backend = &backends[index];
        let lasts = lifetime(member.node, cluster.settings);
        (
            member.node.ready,
            lasts,
            !backend.will_be_down,
            !backend.is_down,
            &member.node.name,
        )
    });
    let Some((index, member)) = best else { return };
    // NotReady can be the control plane's fault, so even such a node is better than none.
    if !member.node.ready && group.iter().any(|&index| !backends[index].will_be_down) {
        return;
    }
    backends[index].will_be_down = false;
    backends[index].kept_for.get_or_insert_with(what);

    // An ack must never say `down` of a node that gets traffic, so the ack changes first. Until
    // then the chosen node stays `Down`, and the nodes that it replaces go on serving.
    if backends[index].is_down && (member.is_acked_down() || member.patch_in_flight) {
        for &index in group {
            backends[index].is_postponed |= backends[index].is_marked();
        }
    }
}

/// How long a marked node is expected to go on serving. A later variant lasts longer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Lifetime {
    /// The node is being removed, and nobody has said when it goes.
    Ending,
    /// The VM goes at its notice's deadline.
    Until(Timestamp),
    /// Nothing ends the VM: it was marked by hand, for a rehearsal, a Freeze or an advisory.
    Indefinite,
}

fn lifetime(node: &Node, settings: &config::LoadBalancer) -> Lifetime {
    if node.deleting || OTHER_DRAINERS_TAINTS.iter().any(|key| node.has_taint(key)) {
        return Lifetime::Ending;
    }
    if let Some(notice) = node.notice.get() {
        let vm_survives = !notice.reason.ends_the_vm() || notice.source.is_synthetic();
        return if vm_survives {
            Lifetime::Indefinite
        } else {
            Lifetime::Until(notice.deadline)
        };
    }
    // The draining label or taint may be a person's, unless its value says that this is an eviction.
    let says_eviction = |value: &String| value == Reason::SpotEviction.as_str();
    let is_ending = |taint: &Taint| {
        if taint.key == DRAINING {
            says_eviction(&taint.value)
        } else {
            settings.down_on_taints.contains(&taint.key)
        }
    };
    if node.labels.get(DRAINING).is_some_and(says_eviction) || node.taints.iter().any(is_ending) {
        Lifetime::Ending
    } else {
        Lifetime::Indefinite
    }
}
