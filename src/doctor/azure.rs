//! Tries what `adminState` needs of Azure, with this process's own identity.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lastcall_core::balancer::{
    ArmError, ArmErrorKind, BalancerId, Entry, Group, Owner, Pool, Provisioning, Scope, allows,
    home_group, vm_id,
};
use lastcall_core::config::{LoadBalancer, LoadBalancerMode};
use lastcall_core::protocol::Node;

use super::facts::AzureFacts;
use crate::cloud::azure::arm::{Access, Arm};

/// Checks the token and the rights, and writes each pool that has one of `nodes` back as it is.
/// In any other mode than `adminState` there is nothing to check.
pub async fn gather(
    settings: &LoadBalancer,
    access: &Access,
    nodes: &[Node],
) -> Option<AzureFacts> {
    if settings.mode != LoadBalancerMode::AdminState {
        return None;
    }
    Some(try_all(settings, access, nodes).await)
}

async fn try_all(settings: &LoadBalancer, access: &Access, nodes: &[Node]) -> AzureFacts {
    let vms: BTreeSet<_> = nodes
        .iter()
        .filter_map(|node| vm_id(node.provider_id.as_deref()?))
        .collect();
    let groups: BTreeSet<_> = vms
        .iter()
        .filter_map(|vm| home_group(settings, Some(vm)))
        .collect();
    let mut facts = AzureFacts::default();
    if groups.is_empty() {
        return facts;
    }
    let connect = async {
        let arm = Arm::new(settings.endpoint.as_deref(), access, Default::default())?;
        arm.renew_token().await.map(|()| arm)
    };
    let arm = match connect.await {
        Ok(arm) => arm,
        Err(error) => {
            facts.access_problems.push(error.message);
            return facts;
        }
    };
    let mut trial = Trial {
        arm,
        settings,
        vms,
        addresses: nodes
            .iter()
            .flat_map(|node| &node.addresses)
            .copied()
            .collect(),
        scopes: groups.iter().cloned().map(Scope::Group).collect(),
        facts,
    };
    for group in groups {
        if let Err(error) = trial.try_pools(&group).await {
            let problem = format!("cannot read the load balancers of {group}: {error}");
            trial.facts.access_problems.push(problem);
        }
    }
    for scope in &trial.scopes {
        let missing = trial.arm.missing_rights(scope).await;
        trial
            .facts
            .access_problems
            .extend(missing.unwrap_or_default());
    }
    trial.facts
}

struct Trial<'a> {
    arm: Arm,
    settings: &'a LoadBalancer,
    vms: BTreeSet<String>,
    addresses: BTreeSet<IpAddr>,
    /// Where the identity needs rights.
    scopes: BTreeSet<Scope>,
    facts: AzureFacts,
}

impl Trial<'_> {
    async fn try_pools(&mut self, group: &Group) -> Result<(), ArmError> {
        for listed in self.arm.balancers(group).await? {
            if !allows(self.settings, &listed.name, None) {
                continue;
            }
            let balancer = BalancerId {
                group: group.clone(),
                name: listed.name,
            };
            for pool in self.arm.pools(&balancer, true).await? {
                if allows(self.settings, &balancer.name, Some(&pool.name))
                    && pool.entries.iter().any(|entry| self.is_ours(entry))
                {
                    self.scopes
                        .extend(pool.virtual_network.map(Scope::VirtualNetwork));
                    let result = self.write_back(&balancer, &pool.name).await;
                    let label = format!("{}/{}", balancer.name, pool.name);
                    self.facts
                        .pools
                        .push((label, result.map_err(|error| error.to_string())));
                }
            }
        }
        Ok(())
    }

    fn is_ours(&self, entry: &Entry) -> bool {
        match &entry.owner {
            Some(Owner::Vm(vm)) => self.vms.contains(&**vm),
            _ => entry.ip.is_some_and(|ip| self.addresses.contains(&ip)),
        }
    }

    /// Each write changes the ETag of all the load balancer's pools, so the pool is read just before.
    /// One that someone else is writing is left to them, since a second write could cancel theirs.
    async fn write_back(&self, balancer: &BalancerId, name: &str) -> Result<(), ArmError> {
        const TRIES: usize = 5;
        let mut result = Ok(());
        for _ in 0..TRIES {
            let is_at_rest =
                |pool: &Pool| pool.name == name && pool.provisioning != Provisioning::Updating;
            let pools = self.arm.pools(balancer, false).await?;
            result = match pools.into_iter().find(is_at_rest) {
                Some(pool) => self.arm.write(balancer, &pool, &[]).await,
                None => Err(ArmError::new(
                    ArmErrorKind::Busy,
                    "someone else keeps writing it; try again later",
                )),
            };
            match &result {
                Err(error) if error.kind == ArmErrorKind::Busy => {
                    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                }
                _ => break,
            }
        }
        result
    }
}
