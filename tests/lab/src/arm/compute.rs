//! The stand-in's VMs, as Microsoft.Compute shows them.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::Arm;
use super::model::State;
use super::routes::{error, throttled};
use crate::http::{Response, reply};
use crate::objects::{provider_id, system_uuid};
use crate::wait::secs;

/// What a read of a VM shows.
#[derive(Clone, Debug)]
pub struct VmView {
    pub id: String,
    pub power: &'static str,
    pub provisioning: &'static str,
    pub is_hibernated: bool,
    /// When the last operation ended.
    pub time: jiff::Timestamp,
    pub is_deleted: bool,
}

pub struct StoredVm {
    view: VmView,
    /// When its bucket of 36 reads, which refills at 12 a minute, would be full again.
    full_at: Instant,
}

impl Arm {
    /// Adds a running VM under its name in IMDS. It was started an hour ago.
    pub fn add_vm(&self, name: &str) {
        let view = VmView {
            id: system_uuid(name),
            power: "running",
            provisioning: "succeeded",
            is_hibernated: false,
            time: jiff::Timestamp::now() - secs(3600),
            is_deleted: false,
        };
        let full_at = Instant::now();
        let stored = StoredVm { view, full_at };
        self.state().vms.insert(name.into(), stored);
    }

    pub fn change_vm(&self, name: &str, change: impl FnOnce(&mut VmView)) {
        change(&mut self.state().vms.get_mut(name).expect("a VM").view);
    }

    /// A handle with which another stand-in looks VMs up.
    pub fn vms(&self) -> Vms {
        Vms(Arc::clone(&self.state))
    }
}

pub struct Vms(Arc<Mutex<State>>);

impl Vms {
    /// The VM with this `providerID`.
    pub fn at(&self, address: &str) -> Option<VmView> {
        let state = self.0.lock().unwrap();
        let mut vms = state.vms.iter();
        let (_, vm) = vms.find(|(name, _)| provider_id(name) == address)?;
        Some(vm.view.clone())
    }
}

impl VmView {
    /// Ends an operation that leaves the VM in this power state.
    pub fn settle(&mut self, power: &'static str) {
        (self.power, self.provisioning) = (power, "succeeded");
        self.time = jiff::Timestamp::now();
    }

    fn to_json(&self, name: &str, expanded: bool) -> Value {
        let mut operation = json!({"code": format!("ProvisioningState/{}", self.provisioning)});
        if self.provisioning == "succeeded" {
            operation["time"] = format!("{:.7}", self.time).replace('Z', "+00:00").into();
        }
        let power = json!({"code": format!("PowerState/{}", self.power)});
        let mut statuses = vec![operation, power];
        let hibernated = json!({"code": "HibernationState/Hibernated"});
        statuses.extend(self.is_hibernated.then_some(hibernated));
        let (first, rest) = self.provisioning.split_at(1);
        let mut properties =
            json!({"vmId": self.id, "provisioningState": first.to_uppercase() + rest});
        if expanded {
            properties["instanceView"] = json!({"statuses": statuses});
        }
        json!({"name": name, "properties": properties})
    }
}

impl State {
    pub(super) fn read_vm(&mut self, name: &str, expanded: bool) -> Response {
        let Some(vm) = self.vms.get_mut(name).filter(|vm| !vm.view.is_deleted) else {
            let is_uniform = provider_id(name).contains("ScaleSets");
            let code = if is_uniform {
                "NotFound"
            } else {
                "ResourceNotFound"
            };
            return error(404, code, "The entity was not found.");
        };
        let full_at = vm.full_at.max(Instant::now()) + secs(5);
        if full_at > Instant::now() + secs(5) * 36 {
            return throttled(5);
        }
        vm.full_at = full_at;
        reply(200, vm.view.to_json(name, expanded).to_string())
    }

    /// A scale set, or with no name the resource group's list of VMs, which is left empty.
    pub(super) fn read_vm_parent(name: &str) -> Response {
        let body = match name {
            "" => json!({"value": []}),
            name => json!({"name": name, "properties": {"provisioningState": "Succeeded"}}),
        };
        reply(200, body.to_string())
    }
}
