//! The uninstall leaves nothing of a fence behind.

use lab::cloud_provider::{OUT_OF_SERVICE, has_taint};
use lab::secs;
use lab::vm_loss::{AzureEstate, FENCE, KNOWN_VM, annotation};
use serde_json::json;

pub async fn removes_the_fence_and_the_record(azure: &AzureEstate) {
    let estate = &azure.estate;
    estate.kill_controller();
    let time = "2026-01-01T00:00:00Z";
    let fence = json!({"v": 1, "vmId": "1", "bootId": "1", "state": "stopped", "went": time, "proven": time});
    let known = json!({"id": "1", "bootId": "1", "seen": time});
    let taint = json!({"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute", "timeAdded": time});
    let node = lab::objects::Node::new("fenced")
        .annotation(FENCE, &fence.to_string())
        .annotation(KNOWN_VM, &known.to_string())
        .set(json!({"spec": {"taints": [taint]}, "status": {"conditions": null}}));
    estate.create(node).await;

    let uninstall = estate.command(&["restore", "--all", "--uninstall"]).spawn();
    uninstall.succeed(secs(120)).await;
    let node = estate.get("/api/v1/nodes/fenced").await;
    assert!(!has_taint(&node, OUT_OF_SERVICE), "{node}");
    assert_eq!(
        (annotation(&node, FENCE), annotation(&node, KNOWN_VM)),
        (None, None)
    );
}
