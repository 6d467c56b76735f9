//! A stand-in for what cloud-provider-azure does to Nodes. It has no cache, so it is never late.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::Arm;
use crate::api::{Api, JSON, MERGE_PATCH, is_ready, path_of};
use crate::arm::Vms;
use crate::task::{self, Task};

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

pub struct CloudProvider {
    _tasks: [Task; 2],
}

impl CloudProvider {
    /// Looks after the Nodes that match `selector`. The real one has a `period` of 5 s.
    pub fn start(api: &Api, arm: &Arm, selector: &str, period: Duration) -> Self {
        let nodes = Arc::<Mutex<BTreeMap<String, Value>>>::default();
        let (seen, writer, mut writes) = (Arc::clone(&nodes), api.clone(), Vec::new());
        let path = format!("/api/v1/nodes?labelSelector={selector}");
        let watch = api.watch(&path, move |event, node| {
            if event == "DELETED" {
                seen.lock().unwrap().remove(&path_of(&node));
                return;
            }
            seen.lock().unwrap().insert(path_of(&node), node.clone());
            writes.push(task::spawn(follow_readiness(writer.clone(), node)));
        });
        let (api, vms) = (api.clone(), arm.vms());
        let monitor = task::spawn(async move {
            loop {
                sleep(period).await;
                let all: Vec<_> = nodes.lock().unwrap().values().cloned().collect();
                for node in all {
                    check_vm(&api, &vms, &node).await;
                }
            }
        });
        Self {
            _tasks: [watch, monitor],
        }
    }
}

/// Strips the out-of-service taint from a Ready Node, and adds it to one that is shut down.
async fn follow_readiness(api: Api, node: Value) {
    let is_wanted = !is_ready(&node);
    if !is_wanted || has_taint(&node, SHUTDOWN) {
        let taint = json!({"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"});
        set_taint(&api, &node, taint, is_wanted).await;
    }
}

/// Deletes a Node that is not Ready if its VM is missing, and taints it if its VM is off.
async fn check_vm(api: &Api, vms: &Vms, node: &Value) {
    let shutdown = json!({"key": SHUTDOWN, "effect": "NoSchedule"});
    if is_ready(node) {
        return set_taint(api, node, shutdown, false).await;
    }
    match vms.at(node["spec"]["providerID"].as_str().unwrap_or_default()) {
        Some(vm) if vm.is_deleted => {
            api.request("DELETE", &path_of(node), JSON, &Value::Null)
                .await;
        }
        Some(vm) if matches!(vm.power, "stopped" | "deallocating" | "deallocated") => {
            set_taint(api, node, shutdown, true).await;
        }
        _ => {}
    }
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
    taints.any(|taint| taint["key"] == key)
}

/// A conflict is not retried, since the change that caused it brings the Node back here.
async fn set_taint(api: &Api, node: &Value, taint: Value, is_wanted: bool) {
    if has_taint(node, taint["key"].as_str().unwrap()) == is_wanted {
        return;
    }
    let taints = node["spec"]["taints"].as_array();
    let mut taints = taints.cloned().unwrap_or_default();
    taints.retain(|other| other["key"] != taint["key"]);
    taints.extend(is_wanted.then_some(taint));
    let version = &node["metadata"]["resourceVersion"];
    let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
    api.request("PATCH", &path_of(node), MERGE_PATCH, &patch)
        .await;
}
