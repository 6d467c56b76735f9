//! A VM goes with a StatefulSet's disk still mounted: the story that fencing's tests and its benchmark share.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::api::{Api, is_ready};
use crate::cloud_provider::CloudProvider;
use crate::estate::{Estate, Machine, Site, Workload};
use crate::task::Task;
use crate::{Arm, Lastcall, arm, eventually, secs};

pub const FENCE: &str = "lastcall/fence";
pub const KNOWN_VM: &str = "lastcall/vm";
const SOON: Duration = secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// A Spot eviction with the policy `Delete`.
    Delete,
    /// A Spot eviction with the policy `Deallocate`.
    Deallocate,
    /// The VM stops with no notice.
    HostFailure,
}

/// An estate whose machines are VMs of a stand-in Resource Manager.
pub struct AzureEstate {
    pub estate: Estate,
    pub arm: Arm,
    has_lastcall: bool,
}

/// A StatefulSet `db` whose pod is on the machine `doomed`.
pub struct Story {
    pub site: Site,
    pub doomed: Arc<Machine>,
    pub spare: Arc<Machine>,
    pub fences: Fences,
    _provider: CloudProvider,
}

/// The config that turns fencing on.
pub fn fence_config(arm: &Arm) -> Value {
    json!({"recovery": {"mode": "fence"}, "loadBalancer": {"endpoint": arm.url()}})
}

impl AzureEstate {
    pub async fn with_fencing(binary: impl AsRef<Path>) -> Self {
        let arm = Arm::start().await;
        let values = json!({"config": fence_config(&arm)});
        let this = Self {
            estate: Estate::without_controller(binary, values).await,
            arm,
            has_lastcall: true,
        };
        (this.estate.start_controller_as(this.controller())).await;
        this
    }

    /// Neither a controller nor an agent runs here.
    pub async fn without_lastcall() -> Self {
        Self {
            estate: Estate::without_controller("", json!({})).await,
            arm: Arm::start().await,
            has_lastcall: false,
        }
    }

    pub fn controller(&self) -> Lastcall {
        let command = self.estate.controller_command().arm(&self.arm);
        command.env("AZURE_CLIENT_SECRET", arm::SECRET)
    }

    /// A node whose VM the controller has known for ten minutes.
    pub async fn machine(&self, site: &Site) -> Arc<Machine> {
        let machine = site.spare().await;
        self.arm.add_vm(&machine.vm);
        if self.has_lastcall {
            age_record(&self.estate, &machine.path()).await;
        }
        machine
    }

    /// `period` is that of the cloud provider's checks.
    pub async fn story(&self, name: &str, period: Duration) -> Story {
        let site = self.estate.site(name).await;
        let (doomed, spare) = tokio::join!(self.machine(&site), self.machine(&site));
        let db = Workload::stateful_set("db", 1).disk().prefer(&doomed);
        site.run([db.needs(secs(600)).grace(600)]).await;
        let selector = format!("lab/site={name}");
        Story {
            fences: Fences::watch(&self.estate, &doomed.name),
            _provider: CloudProvider::start(&self.estate, &self.arm, &selector, period),
            site,
            doomed,
            spare,
        }
    }

    /// Takes the VM away, in mid-drain if it has a notice and an agent. Azure says so at once.
    pub async fn lose(&self, story: &Story, loss: Loss) -> Instant {
        let doomed = &story.doomed;
        if self.has_lastcall && loss != Loss::HostFailure {
            doomed.start_agent().await;
            doomed.preempt(secs(30));
            let is_stopping = |_: &[Value]| !story.site.stops("db").is_empty();
            story.site.wait_pods("db", "SIGTERM", is_stopping).await;
        }
        doomed.power_off();
        self.arm.change_vm(&doomed.vm, |vm| match loss {
            Loss::Delete => vm.is_deleted = true,
            Loss::Deallocate => vm.settle("deallocated"),
            Loss::HostFailure => vm.power = "stopped",
        });
        Instant::now()
    }
}

impl Story {
    /// Waits until the pod is Ready on the spare node, and gives that moment.
    pub async fn back(&self, bound: Duration) -> Instant {
        eventually("db to be Ready elsewhere", bound, async || {
            let mut history = self.site.history("db").into_iter();
            let is_back = |pod: &Value| is_ready(pod) && pod["spec"]["nodeName"] == self.spare.name;
            history.find(|c| is_back(&c.object)).map(|change| change.at)
        })
        .await
    }
}

/// Moves the controller's first sight of a VM ten minutes back, in place of waiting that long.
pub async fn age_record(api: &Api, node_path: &str) {
    let mut known = eventually("the VM to be on record", SOON, async || {
        annotation(&api.get(node_path).await, KNOWN_VM)
    })
    .await;
    known["seen"] = (jiff::Timestamp::now() - secs(600)).to_string().into();
    let patch = json!({"metadata": {"annotations": {KNOWN_VM: known.to_string()}}});
    api.patch(node_path, patch).await;
}

pub fn annotation(node: &Value, key: &str) -> Option<Value> {
    serde_json::from_str(node["metadata"]["annotations"][key].as_str()?).ok()
}

/// Every state of one Node, which may be deleted a moment after it is fenced.
pub struct Fences {
    states: Arc<Mutex<Vec<Value>>>,
    _watch: Task,
}

impl Fences {
    pub fn watch(api: &Api, node: &str) -> Self {
        let states = Arc::<Mutex<Vec<Value>>>::default();
        let seen = Arc::clone(&states);
        let path = format!("/api/v1/nodes?fieldSelector=metadata.name={node}");
        let watch = api.watch(&path, move |_, node| seen.lock().unwrap().push(node));
        Self {
            states,
            _watch: watch,
        }
    }

    pub fn states(&self) -> Vec<Value> {
        self.states.lock().unwrap().clone()
    }

    /// The moment of the first fence's proof, by its record.
    pub async fn proven(&self) -> Instant {
        let first = async || self.states().iter().find_map(|n| annotation(n, FENCE));
        let fence = eventually("a fence", SOON, first).await;
        let proven: jiff::Timestamp = fence["proven"].as_str().unwrap().parse().unwrap();
        Instant::now() - jiff::Timestamp::now().duration_since(proven).unsigned_abs()
    }
}
