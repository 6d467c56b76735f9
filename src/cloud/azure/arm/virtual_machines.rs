//! Reads a VM's power state from Microsoft.Compute.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lastcall_core::balancer::{ArmError, ArmErrorKind, Group, ids};
use lastcall_core::fence::{ReadError, VmReport};
use lastcall_core::text::segment;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::actions::{READ_SCALE_SET, READ_SCALE_SET_VM, READ_VM, advise};
use super::client::{Client, Requests};
use super::instance_view;

const COMPUTE_VERSION: &str = "2024-07-01";
/// A wave of evictions shares one read of its scale set, which allows 12 a minute.
const PARENT_READ_LASTS: Duration = Duration::from_secs(10);

/// Where a VM is in Resource Manager.
#[derive(Debug, PartialEq, Eq)]
pub struct VmAddress {
    pub group: Group,
    /// The uniform scale set, if the VM is in one. A flexible set's VMs stand alone.
    scale_set: Option<String>,
    name: String,
}

impl VmAddress {
    pub fn of(provider_id: &str) -> Option<Self> {
        let id = ids::vm_id(provider_id)?;
        let parts: Vec<_> = id.split('/').skip(5).collect();
        let (scale_set, name) = match parts.strip_prefix(&["providers", "microsoft.compute"])? {
            ["virtualmachines", name] => (None, *name),
            ["virtualmachinescalesets", set, "virtualmachines", name] => (Some(*set), *name),
            _ => return None,
        };
        (scale_set.is_none_or(ids::is_name) && ids::is_name(name)).then_some(Self {
            group: Group::of(&id)?,
            scale_set: scale_set.map(String::from),
            name: name.into(),
        })
    }

    /// The actions that it takes to prove this VM off.
    pub fn actions(&self) -> &'static [&'static str] {
        match self.scale_set {
            Some(_) => &[READ_SCALE_SET_VM, READ_SCALE_SET],
            None => &[READ_VM],
        }
    }

    /// The path of the VM's scale set, or else of its resource group's list of VMs.
    fn parent(&self) -> String {
        let compute = format!("{}/providers/Microsoft.Compute", self.group.path());
        match &self.scale_set {
            Some(set) => format!("{compute}/virtualMachineScaleSets/{}", segment(set)),
            None => format!("{compute}/virtualMachines"),
        }
    }

    fn path(&self) -> String {
        let collection = self.scale_set.as_ref().map_or("", |_| "/virtualMachines");
        format!("{}{collection}/{}", self.parent(), segment(&self.name))
    }
}

type ParentRead = Arc<OnceCell<Result<(), ArmError>>>;

/// The calls that fencing makes to Resource Manager. All are reads.
pub struct Compute {
    client: Client,
    parents: Mutex<HashMap<String, (Instant, ParentRead)>>,
}

impl Compute {
    /// Takes the identity from the `AZURE_*` variables. Nothing is sent yet.
    pub fn new(endpoint: Option<&str>, imds_url: &str, requests: Requests) -> Result<Self, String> {
        Ok(Self {
            client: Client::new(endpoint, &imds_url.into(), requests)?,
            parents: Mutex::default(),
        })
    }

    /// Renews the token if it is near its end, so that no read waits for one.
    pub async fn renew_token(&self) -> Result<(), ArmError> {
        self.client.tokens.renew().await
    }

    /// One sentence for each of `actions` that no role grants on the group.
    pub async fn missing_rights(
        &self,
        group: &Group,
        actions: &[&str],
    ) -> Result<Vec<String>, ArmError> {
        self.client.missing_actions(&group.path(), actions).await
    }

    pub async fn read(&self, provider_id: &str) -> Result<VmReport, ReadError> {
        let report = match VmAddress::of(provider_id) {
            Some(address) => self.read_at(&address).await,
            None => Err(ArmError::new(
                ArmErrorKind::Refused,
                "its providerID names no Azure VM, and only those can be fenced",
            )),
        };
        report.map_err(|error| ReadError {
            retry_after: match error.kind {
                ArmErrorKind::Throttled(wait) => Some(wait),
                _ => None,
            },
            message: error.message,
        })
    }

    async fn read_at(&self, address: &VmAddress) -> Result<VmReport, ArmError> {
        let mut url = self.client.url(&address.path(), COMPUTE_VERSION);
        url.query_pairs_mut().append_pair("$expand", "instanceView");
        match self.client.get_once("vm", url).await {
            Ok(answer) => instance_view::vm(&answer.body).map(VmReport::Found),
            Err(error) if instance_view::names_a_missing_vm(&error) => {
                let parent = self.check_parent(address).await;
                parent.map(|()| VmReport::Missing).map_err(|error| ArmError {
                    message: format!("its 404 is no proof, as its scale set or group cannot be read either: {error}"),
                    ..error
                })
            }
            Err(error) if error.kind == ArmErrorKind::NotFound => Err(ArmError {
                message: format!("{error}; that 404 is not about the VM, so it is no proof"),
                ..error
            }),
            Err(error) => Err(advise(error, address.actions()[0])),
        }
    }

    /// Shows that the same route, subscription and group lead to Compute.
    async fn check_parent(&self, address: &VmAddress) -> Result<(), ArmError> {
        let path = address.parent();
        let shared = {
            let mut parents = self.parents.lock().unwrap_or_else(PoisonError::into_inner);
            parents.retain(|_, (began, _)| began.elapsed() < PARENT_READ_LASTS);
            let entry = parents.entry(path.clone());
            let (_, read) = entry.or_insert_with(|| (Instant::now(), Arc::default()));
            read.clone()
        };
        let read = async || {
            let url = self.client.url(&path, COMPUTE_VERSION);
            let answer = self.client.get_once("vm-parent", url).await;
            let action = address.actions().last().copied().unwrap_or(READ_VM);
            instance_view::parent(&answer.map_err(|error| advise(error, action))?.body)
        };
        shared.get_or_init(read).await.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_two_forms_of_a_vms_id_are_addresses() {
        let group = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute";
        let path = |rest: &str| VmAddress::of(&format!("azure://{group}/{rest}")).map(|a| a.path());
        for rest in [
            "virtualMachines/db",
            "virtualMachineScaleSets/pool/virtualMachines/3",
        ] {
            assert_eq!(path(rest), Some(format!("{group}/{rest}")));
        }
        for rest in [
            "virtualMachines/..",
            "virtualMachines/",
            "virtualMachines/db/extensions/x",
            "virtualMachineScaleSets/pool",
        ] {
            assert_eq!(path(rest), None, "{rest}");
        }
        assert!(path("virtualMachines/a?b").unwrap().ends_with("/a%3Fb"));
    }
}
