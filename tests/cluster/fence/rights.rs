//! What the chart lets a fencing controller do, and what it says when a right is missing.

use lab::api::{JSON, path_of};
use lab::estate::Workload;
use lab::vm_loss::{AzureEstate, FENCE, fence_config};
use lab::{secs, until};
use serde_json::{Value, json};

const STRATEGIC: &str = "application/strategic-merge-patch+json";

pub async fn the_policy_allows_no_more(azure: &AzureEstate) {
    let site = azure.estate.site("policy").await;
    let machine = azure.machine(&site).await;
    site.run([Workload::stateful_set("db", 1)]).await;
    let (node, pod) = (machine.path(), path_of(&site.pods("db")[0]));
    let controller = azure.estate.with_token(azure.estate.controller_token());
    let condition = |kind: &str, status: &str, reason: &str| json!({"status": {"conditions": [{"type": kind, "status": status, "reason": reason}]}});
    let mut revived = condition("Ready", "True", "Other");
    revived["metadata"] = json!({"annotations": {FENCE: "{}"}});
    for (object, body, why) in [
        (
            &pod,
            json!({"metadata": {"labels": {"app": "bank"}}}),
            "may change nothing in",
        ),
        (
            &pod,
            json!({"status": {"phase": "Failed"}}),
            "may change nothing in",
        ),
        (
            &pod,
            json!({"metadata": {"annotations": {"a": "b"}}}),
            "only mark a pod",
        ),
        (
            &pod,
            condition("Ready", "True", "NodeFenced"),
            "only mark a pod",
        ),
        (
            &pod,
            condition("Ready", "False", "Other"),
            "only mark a pod",
        ),
        (
            &node,
            json!({"status": {"volumesInUse": ["a"]}}),
            "may change nothing in",
        ),
        (
            &node,
            json!({"status": {"addresses": null}}),
            "may change nothing in",
        ),
        (
            &node,
            condition("Ready", "False", "NodeFenced"),
            "only to fence",
        ),
        (&node, revived, "only to fence"),
    ] {
        let path = format!("{object}/status?dryRun=All");
        let (status, reply) = controller.request("PATCH", &path, STRATEGIC, &body).await;
        assert!(
            status == 422 && reply.to_string().contains(why),
            "{body}: {reply}"
        );
    }
    let (status, reply) = controller.request("DELETE", &pod, JSON, &Value::Null).await;
    assert_eq!(status, 422, "{reply}");
}

/// The binding that is deleted here is one that the chart makes only for fencing.
pub async fn missing_ones_are_named(azure: &AzureEstate) {
    let AzureEstate { estate, arm, .. } = azure;
    let machine = azure.machine(&estate.site("doctor").await).await;
    let config = fence_config(arm).to_string();
    let doctor = async || {
        let command = lab::Lastcall::new(super::BINARY, &["doctor", "--node", &machine.name]);
        let command = command.kubeconfig(estate.kubeconfig_for_token(machine.agent_token()));
        let command = command.imds(&machine.imds).config(&config);
        let doctor = command.spawn();
        doctor.wait(secs(60)).await;
        doctor.stdout()
    };
    let report = doctor().await;
    assert!(
        report.contains(&machine.name) && !report.contains("fence-"),
        "{report}"
    );

    arm.revoke("virtualMachineScaleSets/virtualMachines/read");
    let bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
    estate.delete(&format!("{bindings}/lastcall-fence")).await;
    let forget = json!({"metadata": {"annotations": {"lastcall/vm": null}}});
    estate.patch(&machine.path(), forget).await;
    let controller = estate.start_controller_as(azure.controller()).await;
    let missing = [
        "lacks Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read",
        "patch pods/status",
    ];
    for right in missing {
        controller.wait_for_log(right, secs(60)).await;
    }
    until("the doctor to name them", secs(60), async || {
        let report = doctor().await;
        let findings = ["fence-rights-missing", "fence-vm-unknown"];
        missing
            .iter()
            .chain(&findings)
            .all(|part| report.contains(part))
    })
    .await;
}
