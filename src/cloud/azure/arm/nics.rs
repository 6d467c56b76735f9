//! Traces NICs to their VMs. Only a uniform scale set's NIC has its VM in its id.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use lastcall_core::balancer::{ArmError, ArmErrorKind, Group, NOT_FOUND_LASTS, Owner, Pool, ids};
use tokio::time::Instant;

use super::actions::{self, advise};
use super::client::{Client, NETWORK_VERSION};
use super::reply::{self, Nic};

/// Past this many unknown NICs, listing their resource group is cheaper than asking for each.
const ASK_SINGLY: usize = 8;
/// A NIC can move to another VM, though seldom.
const RECHECK: Duration = Duration::from_mins(10);
/// A new NIC joins its pool before it has a VM.
const RECHECK_UNATTACHED: Duration = Duration::from_secs(20);

/// The VM of each NIC that has been read, by lower-case id.
#[derive(Default)]
pub struct Nics {
    known: Mutex<HashMap<String, Known>>,
    /// When each NIC first got the 404 that it has had ever since.
    missing_since: Mutex<HashMap<String, Instant>>,
}

struct Known {
    vm: Option<String>,
    read: Instant,
}

impl Nics {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Known>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn missing(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.missing_since
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a 404, and returns whether it has lasted long enough to mean that the NIC was deleted.
    /// That is sooner than the 404 would fail an ack.
    fn stays_missing(&self, nic: &str) -> bool {
        let mut missing = self.missing();
        missing.retain(|_, since| since.elapsed() < RECHECK);
        missing
            .entry(nic.into())
            .or_insert_with(Instant::now)
            .elapsed()
            >= NOT_FOUND_LASTS / 2
    }

    fn lacks(&self, nic: &str, leisurely: bool) -> bool {
        self.lock().get(nic).is_none_or(|known| match known.vm {
            Some(_) => leisurely && known.read.elapsed() > RECHECK,
            None => known.read.elapsed() > RECHECK_UNATTACHED,
        })
    }

    fn learn(&self, nics: impl IntoIterator<Item = Nic>) {
        let mut cache = self.lock();
        let read = Instant::now();
        cache.retain(|_, known| known.read.elapsed() < RECHECK * 6);
        cache.extend(
            nics.into_iter()
                .map(|nic| (nic.id, Known { vm: nic.vm, read })),
        );
    }

    /// Gives each entry that names a NIC its VM. A NIC that cannot be read is noted on its pool,
    /// and holds up no other entry.
    pub async fn trace(&self, client: &Client, pools: &mut [Pool], leisurely: bool) {
        let entries = pools.iter().flat_map(|pool| &pool.entries);
        let wanted: BTreeSet<&str> = entries
            .filter_map(|entry| match &entry.owner {
                Some(Owner::Nic(nic)) if self.lacks(nic, leisurely) => Some(&**nic),
                _ => None,
            })
            .collect();
        let results = if wanted.len() <= ASK_SINGLY {
            join_all(wanted.iter().map(|nic| self.read_nic(client, nic))).await
        } else {
            let groups: BTreeSet<_> = wanted.iter().filter_map(|nic| Group::of(nic)).collect();
            join_all(
                groups
                    .iter()
                    .map(|group| self.list_nics(client, group, &wanted)),
            )
            .await
        };
        let error = results.into_iter().find_map(Result::err);
        let error = error.map(|error| advise(error, actions::READ_NICS));

        let cache = self.lock();
        for pool in pools {
            for entry in &mut pool.entries {
                let Some(Owner::Nic(nic)) = &entry.owner else {
                    continue;
                };
                match cache.get(&**nic) {
                    Some(known) => entry.owner = known.vm.as_deref().map(|vm| Owner::Vm(vm.into())),
                    None => pool.untraced.clone_from(&error),
                }
            }
        }
    }

    async fn read_nic(&self, client: &Client, id: &str) -> Result<(), ArmError> {
        let Some(path) = ids::network_path(id, "networkInterfaces") else {
            return Ok(());
        };
        let vm = match client.get("nic", client.url(&path, NETWORK_VERSION)).await {
            Err(error) if error.kind == ArmErrorKind::NotFound && self.stays_missing(id) => None,
            answer => reply::nic(&answer?.body)?.vm,
        };
        self.missing().remove(id);
        self.learn([Nic { id: id.into(), vm }]);
        Ok(())
    }

    async fn list_nics(
        &self,
        client: &Client,
        group: &Group,
        wanted: &BTreeSet<&str>,
    ) -> Result<(), ArmError> {
        let url = client.url(&group.network("networkInterfaces"), NETWORK_VERSION);
        let listed = client.list("nic", url, reply::nics).await?;
        // Those that the list lacks have been deleted.
        let here = wanted
            .iter()
            .filter(|id| Group::of(id).as_ref() == Some(group));
        let unattached = here.map(|id| Nic {
            id: (*id).into(),
            vm: None,
        });
        self.learn(unattached.chain(listed));
        Ok(())
    }
}
