//! Which resource groups, load balancers and pools lastcall may touch.

use super::ids::Group;
use crate::config;

/// Whether `loadBalancer.pools` allows this pool. With `None`, whether it allows any pool of the
/// load balancer.
pub fn allows(settings: &config::LoadBalancer, balancer: &str, pool: Option<&str>) -> bool {
    let allowed = |entry: &String| {
        let (its_balancer, its_pool) = entry.split_once('/').unwrap_or((balancer, entry));
        its_balancer.eq_ignore_ascii_case(balancer)
            && pool.is_none_or(|pool| pool.eq_ignore_ascii_case(its_pool))
    };
    settings.pools.is_empty() || settings.pools.iter().any(allowed)
}

/// The resource group in which to look for a VM's load balancers: the configured one, or its own.
pub fn home_group(settings: &config::LoadBalancer, vm: Option<&str>) -> Option<Group> {
    let own = vm.and_then(Group::of);
    let own_subscription = own.as_ref().map(Group::subscription);
    let own_name = own.as_ref().map(Group::name);
    Group::new(
        settings.subscription.as_deref().or(own_subscription)?,
        settings.resource_group.as_deref().or(own_name)?,
    )
}
