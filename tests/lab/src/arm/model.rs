//! The stand-in's load balancers, and the operations on them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Call, Fault, Request};
use crate::imds::{RESOURCE_GROUP, SUBSCRIPTION};
use crate::objects::provider_id;
use crate::task::Task;

/// An entry of a pool.
#[derive(Clone, Debug)]
pub struct Member {
    entry: Value,
    /// The NIC that has to be read to find the VM.
    nic: Option<Value>,
}

impl Member {
    /// In an IP-based pool.
    pub fn ip(name: &str, address: &str) -> Self {
        Self {
            entry: json!({"name": name, "properties": {"ipAddress": address}}),
            nic: None,
        }
    }

    /// In a NIC-based pool. `vm` is as for [`provider_id`]. The ids differ from it in letter case.
    pub fn nic(name: &str, vm: &str) -> Self {
        let vm_id = provider_id(vm)
            .replace("azure://", "")
            .replace(RESOURCE_GROUP, &RESOURCE_GROUP.to_uppercase());
        let is_uniform = vm_id.contains("ScaleSets");
        let id = if is_uniform {
            format!("{vm_id}/networkInterfaces/primary")
        } else {
            format!(
                "{}/networkInterfaces/nic-{:08x}",
                network(),
                fastrand::u32(..)
            )
        };
        let configuration = json!({"id": format!("{id}/ipConfigurations/ipconfig1")});
        let properties =
            json!({"adminState": "None", "networkInterfaceIPConfiguration": configuration});
        Self {
            entry: json!({"name": name, "properties": properties}),
            nic: (!is_uniform)
                .then(|| json!({"id": id, "properties": {"virtualMachine": {"id": vm_id}}})),
        }
    }
}

pub fn network() -> String {
    format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/{RESOURCE_GROUP}/providers/Microsoft.Network"
    )
}

#[derive(Default)]
pub struct Balancer {
    version: u64,
    pub pools: BTreeMap<String, Pool>,
    /// The operation, and the pool that it writes.
    running: Option<(usize, String)>,
}

pub struct Pool {
    /// What reads show.
    properties: Value,
    /// The entries in force.
    live: Value,
    /// Whether its load-balancing rule has a health probe.
    pub has_probe: bool,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Apply,
    Ignore,
    Cancel,
    Fail(&'static str),
}

type OnChange = Box<dyn Fn(&str, &[String]) + Send>;

#[derive(Default)]
pub struct State {
    pub url: String,
    pub link_base: String,
    pub latency: Duration,
    pub balancers: BTreeMap<String, Balancer>,
    pub nics: Vec<Value>,
    pub vms: BTreeMap<String, super::compute::StoredVm>,
    /// The load balancer of each, and the body that a poll gives.
    pub operations: Vec<(String, Value)>,
    pub timers: Vec<Task>,
    pub revoked: Vec<String>,
    pub faults: Vec<(Call, String, Fault, usize)>,
    pub throttled: HashMap<String, Instant>,
    /// When the read and the write bucket would be full again.
    pub buckets: [Option<Instant>; 2],
    pub requests: Vec<Request>,
    pub arrivals: usize,
    pub on_change: Option<OnChange>,
}

const ENTRIES: &str = "loadBalancerBackendAddresses";

fn split(path: &str) -> (&str, &str) {
    path.split_once('/').expect("a path like balancer/pool")
}

impl State {
    pub fn new(latency: Duration) -> Self {
        Self {
            latency,
            ..Self::default()
        }
    }

    pub fn set_pool(&mut self, path: &str, members: Vec<Member>, balances: bool) {
        let (balancer, name) = split(path);
        self.nics
            .extend(members.iter().filter_map(|member| member.nic.clone()));
        let live: Value = members.iter().map(|member| member.entry.clone()).collect();
        let rules = if balances {
            "loadBalancingRules"
        } else {
            "outboundRules"
        };
        let mut properties = json!({
            "provisioningState": "Succeeded",
            "drainPeriodInSeconds": 30,
            ENTRIES: live,
            rules: [{"id": format!("{}/loadBalancers/{balancer}/{rules}/to-{name}", network())}],
        });
        match nic_ids(&live) {
            ids if ids.is_empty() => {
                properties["virtualNetwork"] =
                    json!({"id": format!("{}/virtualNetworks/vnet", network())});
            }
            ids => properties["backendIPConfigurations"] = ids.into_iter().cloned().collect(),
        }
        self.supersede(balancer).pools.insert(
            name.into(),
            Pool {
                properties,
                live,
                has_probe: true,
            },
        );
    }

    pub fn overwrite(&mut self, path: &str, member: &str, admin_state: &str) {
        let (balancer, name) = split(path);
        let pool = self.supersede(balancer).pools.get_mut(name).unwrap();
        let mut entries = pool.live.as_array_mut().unwrap().iter_mut();
        let entry = entries.find(|entry| entry["name"] == member).unwrap();
        entry["properties"]["adminState"] = admin_state.into();
        pool.properties[ENTRIES] = pool.live.clone();
        self.notify(path);
    }

    fn supersede(&mut self, name: &str) -> &mut Balancer {
        if let Some((operation, _)) = self.balancers.entry(name.into()).or_default().running {
            self.finish(operation, Ending::Cancel);
        }
        let balancer = self.balancers.get_mut(name).unwrap();
        balancer.version += 1;
        balancer
    }

    pub fn down(&self, path: &str) -> Vec<String> {
        let (balancer, name) = split(path);
        let entries = self.balancers[balancer].pools[name]
            .live
            .as_array()
            .unwrap();
        let down = entries
            .iter()
            .filter(|e| e["properties"]["adminState"] == "Down");
        down.map(|entry| entry["name"].as_str().unwrap().into())
            .collect()
    }

    pub fn etag(&self, balancer: &str) -> String {
        format!(
            "W/\"{:08x}-0000-4000-8000-000000000000\"",
            self.balancers[balancer].version
        )
    }

    /// The load balancer as its resource group lists it. A rule's `probe` is optional.
    pub fn balancer_json(&self, name: &str) -> Value {
        let id = format!("{}/loadBalancers/{name}", network());
        let rule = |(pool_name, pool): (&String, &Pool)| {
            let mut properties = json!({"backendAddressPool": {"id": format!("{id}/backendAddressPools/{pool_name}")}});
            if pool.has_probe {
                properties["probe"] = json!({"id": format!("{id}/probes/health")});
            }
            let rule_id = pool.properties["loadBalancingRules"][0]["id"].as_str()?;
            Some(
                json!({"name": format!("to-{pool_name}"), "id": rule_id, "properties": properties}),
            )
        };
        let rules: Value = self.balancers[name].pools.iter().filter_map(rule).collect();
        json!({
            "name": name, "id": id, "etag": self.etag(name), "sku": {"name": "Standard"},
            "properties": {"loadBalancingRules": rules},
        })
    }

    pub fn remove_probe(&mut self, path: &str) {
        let (balancer, name) = split(path);
        self.supersede(balancer)
            .pools
            .get_mut(name)
            .unwrap()
            .has_probe = false;
    }

    pub fn pool_json(&self, path: &str) -> Value {
        let (balancer, name) = split(path);
        json!({
            "name": name,
            "id": format!("{}/loadBalancers/{balancer}/backendAddressPools/{name}", network()),
            "etag": self.etag(balancer),
            "type": "Microsoft.Network/loadBalancers/backendAddressPools",
            "properties": self.balancers[balancer].pools[name].properties,
        })
    }

    /// Gives the operation's number, or a status and an error code.
    pub fn put(
        &mut self,
        path: &str,
        if_match: Option<&str>,
        body: &Value,
    ) -> Result<usize, (u16, &'static str)> {
        let (name, pool_name) = split(path);
        if if_match.is_some_and(|etag| etag != self.etag(name)) {
            return Err((412, "PreconditionFailed"));
        }
        let balancer = self.balancers.get_mut(name).unwrap();
        if balancer.running.is_some() {
            return Err((409, "AnotherOperationInProgress"));
        }
        let pool = balancer.pools.get_mut(pool_name).ok_or((404, "NotFound"))?;
        let sent = body["properties"]
            .as_object()
            .ok_or((400, "InvalidRequestFormat"))?;
        let entries = sent.get(ENTRIES).cloned().unwrap_or(json!([]));
        let is_valid = |entry: &Value| {
            let state = entry["properties"]["adminState"].as_str();
            matches!(state, None | Some("None" | "Up" | "Down"))
        };
        if !entries
            .as_array()
            .is_some_and(|entries| entries.iter().all(is_valid))
        {
            return Err((400, "InvalidRequestFormat"));
        }
        if nic_ids(&entries) != nic_ids(&pool.live) {
            return Err((400, "ModificationOfNICIpConfigBackendPoolNotSupported"));
        }
        // A PUT replaces: what is writable and left out is gone.
        let properties = pool.properties.as_object_mut().unwrap();
        for key in ["virtualNetwork", "drainPeriodInSeconds"] {
            properties.remove(key);
            properties.extend(sent.get(key).map(|value| (key.into(), value.clone())));
        }
        properties.insert(ENTRIES.into(), entries);
        properties.insert("provisioningState".into(), "Updating".into());
        balancer.version += 1;
        balancer.running = Some((self.operations.len(), pool_name.into()));
        self.operations
            .push((name.into(), json!({"status": "InProgress"})));
        Ok(self.operations.len() - 1)
    }

    pub fn finish(&mut self, operation: usize, ending: Ending) {
        let (name, status) = &mut self.operations[operation];
        let balancer = self.balancers.get_mut(name).unwrap();
        let Some((_, pool_name)) = balancer
            .running
            .take_if(|(running, _)| *running == operation)
        else {
            return;
        };
        balancer.version += 1;
        let pool = balancer.pools.get_mut(&pool_name).unwrap();
        pool.properties["provisioningState"] = "Succeeded".into();
        *status = json!({"status": "Succeeded"});
        match ending {
            Ending::Apply => pool.live = pool.properties[ENTRIES].clone(),
            Ending::Ignore => pool.properties[ENTRIES] = pool.live.clone(),
            Ending::Cancel => {
                pool.properties[ENTRIES] = pool.live.clone();
                let details = json!([{"code": "CanceledAndSupersededDueToAnotherOperation"}]);
                let error = json!({"code": "Canceled", "message": "Operation was canceled.", "details": details});
                *status = json!({"status": "Canceled", "error": error});
            }
            Ending::Fail(code) => {
                pool.properties["provisioningState"] = "Failed".into();
                *status = json!({"status": "Failed", "error": {"code": code, "message": "An error occurred."}});
            }
        }
        let path = format!("{name}/{pool_name}");
        self.notify(&path);
    }

    fn notify(&self, path: &str) {
        if let Some(apply) = &self.on_change {
            apply(path, &self.down(path));
        }
    }
}

fn nic_ids(entries: &Value) -> Vec<&Value> {
    let entries = entries.as_array().into_iter().flatten();
    let ids = entries.map(|entry| &entry["properties"]["networkInterfaceIPConfiguration"]);
    ids.filter(|id| !id.is_null()).collect()
}
