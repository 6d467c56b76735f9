//! Deployment Safeguards refuse every change to a Node's labels and taints, except by the system's own.

use lab::api::MERGE_PATCH;
use lab::cloud_provider::{OUT_OF_SERVICE, has_taint};
use lab::estate::{Machine, Workload};
use lab::vm_loss::{AzureEstate, Loss};
use lab::{Estate, Lastcall, marks, secs, until};
use serde_json::{Value, json};

use super::{BINARY, enforce};

const SOON: std::time::Duration = secs(60);
const RULE: &str = "!request.userInfo.username.startsWith('system:serviceaccount:lastcall:') || \
    object.metadata.?labels == oldObject.metadata.?labels && object.spec.?taints == oldObject.spec.?taints";

async fn enforce_safeguards(estate: &Estate, machine: &Machine) {
    let nodes = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]});
    enforce(
        estate,
        "safeguards",
        json!({"resourceRules": [nodes]}),
        &[RULE],
    )
    .await;
    let agent = estate.with_token(machine.agent_token());
    let label = json!({"metadata": {"labels": {marks::DRAINING: "probe"}}});
    let path = machine.path() + "?dryRun=All";
    until("the rule to be in force", SOON, async || {
        agent.request("PATCH", &path, MERGE_PATCH, &label).await.0 == 422
    })
    .await;
}

#[tokio::test]
async fn a_drain_is_cordoned_acked_recorded_and_restored_and_a_dead_node_is_freed() {
    let azure = AzureEstate::with_fencing(BINARY).await;
    let estate = &azure.estate;
    let site = estate.site("shop").await;
    let (doomed, _spare) = tokio::join!(azure.machine(&site), azure.machine(&site));
    site.run([Workload::deployment("web", 1)
        .starts(secs(2))
        .prefer(&doomed)])
        .await;
    enforce_safeguards(estate, &doomed).await;
    let agent = doomed.start_agent_with(&json!({"taint": true})).await;
    agent.wait_for_log("labels-refused", SOON).await;

    let notice = doomed.preempt(secs(60));
    doomed.drained().await;
    let node = doomed.get().await;
    assert!(
        marks::is_cordoned(&node) && marks::is_acked(&node),
        "{node}"
    );
    assert!(marks::label(&node).is_none() && !has_taint(&node, marks::DRAINING));
    assert_eq!(marks::notice(&node)["progress"]["outcome"], "clean");
    assert!(site.impact("web", notice.at).dark.is_zero());
    until("the record", SOON, async || {
        let history =
            Lastcall::new(BINARY, &["history", "-o", "json"]).kubeconfig(estate.kubeconfig());
        let history: Value = history.spawn().succeed(SOON).await.parse().unwrap();
        history["records"][0]["node"] == doomed.name
    })
    .await;
    let removal = ["annotate", "node", &doomed.name, "lastcall/notice-"];
    estate.kubectl(&removal).await;
    doomed.drained().await;
    assert!(marks::is_cordoned(&doomed.get().await));
    doomed.cancel(&notice);
    doomed.wait_until("the restore", marks::is_unmarked).await;

    let story = azure.story("db", secs(3600)).await;
    azure.lose(&story, Loss::Deallocate).await;
    story.back(secs(120)).await;
    assert!(!has_taint(&story.doomed.get().await, OUT_OF_SERVICE));
}
