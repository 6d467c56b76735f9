//! Traces NICs to their VMs. Only a uniform scale set's NIC has its VM in its id.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::client::NETWORK_VERSION;
use super::reply::{self, Nic};
use super::{Arm, ArmError, ArmErrorKind, Group, Owner, Pool, ids, permissions};

/// Past this many unknown NICs, listing their resource group is cheaper than asking for each.
const ASK_SINGLY: usize = 8;
/// A NIC can move to another VM, though seldom.
const RECHECK: Duration = Duration::from_mins(10);
/// A new NIC joins its pool before it has a VM.
const RECHECK_UNATTACHED: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Cache(Mutex<HashMap<String, Known>>);

struct Known {
    vm: Option<String>,
    read: Instant,
}

impl Cache {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Known>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lacks(&self, nic: &str, leisurely: bool) -> bool {
        self.lock().get(nic).is_none_or(|known| match known.vm {
            Some(_) => leisurely && known.read.elapsed() > RECHECK,
            None => known.read.elapsed() > RECHECK_UNATTACHED,
        })
    }

    fn learn(&self, nics: impl IntoIterator<Item = Nic>) {
        let (mut cache, read) = (self.lock(), Instant::now());
        cache.retain(|_, known| known.read.elapsed() < RECHECK * 6);
        cache.extend((nics.into_iter()).map(|nic| (nic.id, Known { vm: nic.vm, read })));
    }
}

impl Arm {
    /// A NIC that cannot be read is noted on its pool, and holds up no other entry.
    pub(super) async fn trace_nics(&self, pools: &mut [Pool], leisurely: bool) {
        let entries = pools.iter().flat_map(|pool| &pool.entries);
        let wanted: BTreeSet<&str> = entries
            .filter_map(|entry| match &entry.owner {
                Some(Owner::Nic(nic)) if self.nics.lacks(nic, leisurely) => Some(&**nic),
                _ => None,
            })
            .collect();
        let results = if wanted.len() <= ASK_SINGLY {
            join_all(wanted.iter().map(|nic| self.read_nic(nic))).await
        } else {
            let groups: BTreeSet<_> = wanted.iter().filter_map(|nic| Group::of(nic)).collect();
            join_all(groups.iter().map(|group| self.list_nics(group, &wanted))).await
        };
        let fault = results.into_iter().find_map(Result::err);
        let fault = fault.map(|fault| super::fault::advise(fault, permissions::READ_NICS));

        let cache = self.nics.lock();
        for pool in pools {
            for entry in &mut pool.entries {
                let Some(Owner::Nic(nic)) = &entry.owner else {
                    continue;
                };
                match cache.get(&**nic) {
                    Some(known) => entry.owner = known.vm.as_deref().map(|vm| Owner::Vm(vm.into())),
                    None => pool.untraced.clone_from(&fault),
                }
            }
        }
    }

    async fn read_nic(&self, id: &str) -> Result<(), ArmError> {
        let Some(path) = ids::network_path(id, "networkInterfaces") else {
            return Ok(());
        };
        let vm = match self.get("nic", self.url(&path, NETWORK_VERSION)).await {
            Err(fault) if fault.kind == ArmErrorKind::NotFound => None,
            answer => reply::nic(&answer?.body)?.vm,
        };
        self.nics.learn([Nic { id: id.into(), vm }]);
        Ok(())
    }

    async fn list_nics(&self, group: &Group, wanted: &BTreeSet<&str>) -> Result<(), ArmError> {
        let url = self.url(&group.network("networkInterfaces"), NETWORK_VERSION);
        let listed = self.list("nic", url, reply::nics).await?;
        // Those that the list lacks have been deleted.
        let here = (wanted.iter()).filter(|id| Group::of(id).as_ref() == Some(group));
        let unattached = here.map(|id| Nic {
            id: (*id).into(),
            vm: None,
        });
        self.nics.learn(unattached.chain(listed));
        Ok(())
    }
}
