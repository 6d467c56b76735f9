//! Protects the last backend of a pool, and of each `Local` Service in it.
//!
//! Azure accepts no connection once every backend is `Down`, so one stays even if it is marked.

use std::collections::HashMap;

use jiff::Timestamp;

use super::backend::Backend;
use super::members::{Cluster, Member, Role};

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
    keep_one(cluster.role, backends, &all, || format!("pool {pool}"));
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
            keep_one(cluster.role, backends, &hosts, || format!("Service {name}"));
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
fn keep_one(role: Role, backends: &mut [Backend], group: &[usize], what: impl FnOnce() -> String) {
    let serves = |backends: &[Backend], marked: bool| {
        let mut group = group.iter().map(|&index| &backends[index]);
        group.any(|backend| backend.is_marked() == marked && backend.will_serve(role))
    };
    if serves(backends, false) {
        return;
    }
    // Nodes that are only waiting out `restoreAfter` are a better bet than one that is going away.
    for &index in group {
        if backends[index].member.is_some_and(Member::may_return) {
            backends[index].will_be_down = false;
        }
    }
    if serves(backends, false) || serves(backends, true) {
        return;
    }
    let candidates = group.iter().filter_map(|&index| {
        let backend = &backends[index];
        let node = backend
            .member
            .filter(|_| backend.will_be_down && !backend.is_down)?
            .node;
        let lasts_until = node.notice.get().map_or(Timestamp::MAX, |n| n.deadline);
        Some((node.ready, lasts_until, &node.name, index))
    });
    let Some((ready, .., index)) = candidates.max() else {
        return;
    };
    // NotReady can be the control plane's fault, so even such a node is better than none.
    if ready || group.iter().all(|&index| backends[index].will_be_down) {
        backends[index].will_be_down = false;
        backends[index].kept_for = Some(what());
    }
}
