//! Lifts every `Down` of a cluster's Nodes, for when no controller is left to do it.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::join_all;
use lastcall_core::balancer::{
    AdminState, ArmError, ArmErrorKind, BalancerId, Entry, Group, Owner, Pool, Provisioning, vm_id,
};
use lastcall_core::config::{LoadBalancer, LoadBalancerMode};
use lastcall_core::controller::{allows, home_group};
use lastcall_core::protocol::Node;
use tokio::time::{sleep, timeout};

use crate::cloud::azure::arm::Arm;

const LIMIT: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_millis(500);
const MAX_FAILURES: u32 = 10;

/// Sets the entries of `nodes` that are `Down` to `None`, marked or Ready or not, and reads them
/// back. Gives their number. One load balancer's failure does not stop the others.
pub async fn release_all(
    settings: &LoadBalancer,
    imds_url: &str,
    nodes: &[Node],
) -> anyhow::Result<usize> {
    if settings.mode == LoadBalancerMode::None {
        return Ok(0);
    }
    let arm = Arm::new(settings.endpoint.as_deref(), imds_url, Default::default());
    let vms = nodes.iter().map(|node| vm_id(node.provider_id.as_deref()?));
    let job = Job {
        arm: arm.map_err(|why| anyhow!(why))?,
        settings,
        vms: vms.clone().flatten().collect(),
        addresses: nodes.iter().flat_map(|node| &node.addresses).collect(),
    };
    let groups: BTreeSet<_> = vms
        .filter_map(|vm| home_group(settings, vm.as_deref()))
        .collect();
    let all = timeout(LIMIT, join_all(groups.iter().map(|group| job.group(group)))).await;
    let all = all.map_err(|_| anyhow!("Azure did not finish in time; run this again"))?;
    all.into_iter().sum()
}

struct Job<'a> {
    arm: Arm,
    settings: &'a LoadBalancer,
    vms: HashSet<String>,
    addresses: HashSet<&'a IpAddr>,
}

impl Job<'_> {
    async fn group(&self, group: &Group) -> anyhow::Result<usize> {
        let mut failures = 0;
        let names = loop {
            match self.arm.balancers(group).await {
                Ok(names) => break names,
                Err(fault) => (back_off(&mut failures, fault).await).map_err(|fault| {
                    anyhow!("cannot list the load balancers of {group}: {fault}")
                })?,
            }
        };
        let names = names
            .into_iter()
            .filter(|name| allows(self.settings, name, None));
        let released = names.map(|name| async move {
            let (group, failed) = (
                group.clone(),
                format!("cannot restore load balancer {name}"),
            );
            let result = self.balancer(&BalancerId { group, name }).await;
            result.map_err(|fault| anyhow!("{failed}: {fault}"))
        });
        join_all(released).await.into_iter().sum()
    }

    async fn balancer(&self, id: &BalancerId) -> Result<usize, ArmError> {
        let (mut found, mut failures) = (None, 0);
        let mut written = HashSet::new();
        loop {
            let mut pools = match self.arm.pools(id, false).await {
                Ok(pools) => pools,
                Err(fault) => {
                    back_off(&mut failures, fault).await?;
                    continue;
                }
            };
            pools.retain(|pool| allows(self.settings, &id.name, Some(&pool.name)));
            let count =
                *found.get_or_insert_with(|| pools.iter().map(|p| self.changes(p).len()).sum());
            let unfinished = |pool: &&Pool| {
                let in_doubt = pool.provisioning != Provisioning::Succeeded;
                !self.changes(pool).is_empty() || (in_doubt && written.contains(&pool.name))
            };
            let Some(pool) = pools.iter().find(unfinished) else {
                return pools
                    .into_iter()
                    .find_map(|p| p.untraced)
                    .map_or(Ok(count), Err);
            };
            if pool.provisioning == Provisioning::Updating {
                sleep(RETRY).await;
                continue;
            }
            if !written.insert(pool.name.clone()) {
                let fault =
                    ArmError::new(ArmErrorKind::Busy, format!("pool {} stays Down", pool.name));
                back_off(&mut failures, fault).await?;
            }
            if let Err(fault) = self.arm.write(id, pool, &self.changes(pool)).await {
                back_off(&mut failures, fault).await?;
            }
        }
    }

    fn changes(&self, pool: &Pool) -> Vec<(usize, AdminState)> {
        let is_ours = |entry: &Entry| match &entry.owner {
            Some(Owner::Vm(vm)) => self.vms.contains(&**vm),
            _ => entry.ip.is_some_and(|ip| self.addresses.contains(&ip)),
        };
        let down = (pool.entries.iter().enumerate()).filter(|(_, e)| e.down && is_ours(e));
        down.map(|(index, _)| (index, AdminState::None)).collect()
    }
}

/// Waits before the next try, or gives the fault back if there should be none.
async fn back_off(failures: &mut u32, fault: ArmError) -> Result<(), ArmError> {
    *failures += 1;
    let wait = match fault.kind {
        _ if *failures >= MAX_FAILURES => return Err(fault),
        ArmErrorKind::Refused | ArmErrorKind::NotFound => return Err(fault),
        ArmErrorKind::Throttled(wait) => wait,
        ArmErrorKind::Busy | ArmErrorKind::Unavailable => RETRY,
    };
    sleep(wait).await;
    Ok(())
}
