//! Lifts every `Down` of a cluster's Nodes, for when no controller is left to do it.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::anyhow;
use backon::{ConstantBuilder, Retryable};
use futures_util::future::join_all;
use lastcall_core::balancer::{
    AdminState, ArmError, ArmErrorKind, BalancerId, Entry, Group, Owner, Pool, Provisioning,
    allows, home_group, vm_id,
};
use lastcall_core::config::{LoadBalancer, LoadBalancerMode};
use lastcall_core::protocol::Node;
use tokio::time::{sleep, timeout};

use crate::cloud::azure::arm::Arm;

const LIMIT: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_millis(500);
const MAX_RETRIES: usize = 9;

/// Sets the entries of `nodes` that are `Down` to `None`, marked or Ready or not, and reads them
/// back. Returns their number. One load balancer's failure does not stop the others.
pub async fn restore_all(
    settings: &LoadBalancer,
    imds_url: &str,
    nodes: &[Node],
) -> anyhow::Result<usize> {
    if settings.mode != LoadBalancerMode::AdminState {
        return Ok(0);
    }
    let arm = Arm::new(
        settings.endpoint.as_deref(),
        &imds_url.into(),
        Default::default(),
    );
    let vms = nodes.iter().map(|node| vm_id(node.provider_id.as_deref()?));
    let restore = Restore {
        arm: arm?,
        settings,
        vms: vms.clone().flatten().collect(),
        addresses: nodes.iter().flat_map(|node| &node.addresses).collect(),
    };
    let groups: BTreeSet<_> = vms
        .filter_map(|vm| home_group(settings, vm.as_deref()))
        .collect();
    let all = timeout(
        LIMIT,
        join_all(groups.iter().map(|group| restore.group(group))),
    )
    .await;
    let all = all.map_err(|_| anyhow!("Azure did not finish in time; run this again"))?;
    all.into_iter().sum()
}

struct Restore<'a> {
    arm: Arm,
    settings: &'a LoadBalancer,
    vms: HashSet<String>,
    addresses: HashSet<&'a IpAddr>,
}

impl Restore<'_> {
    async fn group(&self, group: &Group) -> anyhow::Result<usize> {
        let names = retry(|| self.arm.balancers(group))
            .await
            .map_err(|error| anyhow!("cannot list the load balancers of {group}: {error}"))?;
        let allowed = names
            .into_iter()
            .map(|listed| listed.name)
            .filter(|name| allows(self.settings, name, None));
        let restored = allowed.map(|name| async move {
            let id = BalancerId {
                group: group.clone(),
                name,
            };
            let result = self.balancer(&id).await;
            result.map_err(|error| anyhow!("cannot restore load balancer {}: {error}", id.name))
        });
        join_all(restored).await.into_iter().sum()
    }

    async fn balancer(&self, id: &BalancerId) -> Result<usize, ArmError> {
        let traced = async || {
            let pools = self.pools(id).await?;
            let untraced = pools.iter().find_map(|pool| pool.untraced.clone());
            untraced.map_or(Ok(pools), Err)
        };
        // A NIC that cannot be read is an error, but the other entries are restored first.
        let (pools, untraced) = match retry(&traced).await {
            Ok(pools) => (pools, None),
            Err(error) => (self.pools(id).await?, Some(error)),
        };
        let mut count = 0;
        for pool in pools {
            let down = self.changes(&pool).len();
            if down > 0 {
                retry(|| self.pool(id, &pool.name)).await?;
            }
            count += down;
        }
        untraced.map_or(Ok(count), Err)
    }

    /// Makes one try at restoring a pool: reads it, writes it, and reads it back.
    async fn pool(&self, id: &BalancerId, name: &str) -> Result<(), ArmError> {
        let is_restored = |pool: &Pool| {
            pool.provisioning == Provisioning::Succeeded && self.changes(pool).is_empty()
        };
        let Some(pool) = self
            .settled(id, name)
            .await?
            .filter(|pool| !is_restored(pool))
        else {
            return Ok(());
        };
        self.arm.write(id, &pool, &self.changes(&pool)).await?;
        match self.settled(id, name).await? {
            Some(pool) if !is_restored(&pool) => Err(ArmError::new(
                ArmErrorKind::Busy,
                format!("pool {name} stays Down"),
            )),
            _ => Ok(()),
        }
    }

    /// Reads a pool once no operation is under way on it. `LIMIT` bounds the wait.
    async fn settled(&self, id: &BalancerId, name: &str) -> Result<Option<Pool>, ArmError> {
        loop {
            match self
                .pools(id)
                .await?
                .into_iter()
                .find(|pool| pool.name == name)
            {
                Some(pool) if pool.provisioning == Provisioning::Updating => sleep(RETRY).await,
                pool => return Ok(pool),
            }
        }
    }

    async fn pools(&self, id: &BalancerId) -> Result<Vec<Pool>, ArmError> {
        let mut pools = self.arm.pools(id, false).await?;
        pools.retain(|pool| allows(self.settings, &id.name, Some(&pool.name)));
        Ok(pools)
    }

    fn changes(&self, pool: &Pool) -> Vec<(usize, AdminState)> {
        let is_ours = |entry: &Entry| match &entry.owner {
            Some(Owner::Vm(vm)) => self.vms.contains(&**vm),
            _ => entry.ip.is_some_and(|ip| self.addresses.contains(&ip)),
        };
        pool.entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.down && is_ours(entry))
            .map(|(index, _)| (index, AdminState::None))
            .collect()
    }
}

/// Repeats a call while its error may pass, and obeys `Retry-After`.
async fn retry<T, F: Future<Output = Result<T, ArmError>>>(
    call: impl FnMut() -> F,
) -> Result<T, ArmError> {
    call.retry(
        ConstantBuilder::new()
            .with_delay(RETRY)
            .with_max_times(MAX_RETRIES),
    )
    .adjust(|error, usual| match error.kind {
        ArmErrorKind::Refused => None,
        ArmErrorKind::Throttled(wait) => usual.and(Some(wait)),
        ArmErrorKind::Busy | ArmErrorKind::NotFound | ArmErrorKind::Unavailable => usual,
    })
    .await
}
