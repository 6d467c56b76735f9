//! VMs that are really off.

use std::time::Instant;

use lab::api::is_ready;
use lab::cloud_provider::{OUT_OF_SERVICE, has_taint};
use lab::estate::Workload;
use lab::vm_loss::{AzureEstate, FENCE, Loss, Story, annotation};
use lab::{eventually, marks, millis, secs, until};
use serde_json::{Value, json};

/// Kubernetes alone takes 50 s to notice, and then 6 min to detach the disk of a deleted Node.
async fn is_back_soon(story: &Story, went: Instant) {
    let back = story.back(secs(90)).await;
    let since_proof = back - story.fences.proven().await;
    println!(
        "{}: back {since_proof:.1?} after the proof, and {:.1?} after the VM went",
        story.site.namespace,
        back - went
    );
    assert!(since_proof < secs(20), "{since_proof:?}");
    for node in story.fences.states() {
        let is_early = annotation(&node, FENCE).is_some() && has_taint(&node, OUT_OF_SERVICE);
        assert!(
            !(is_early && is_ready(&node)),
            "tainted while Ready: {node}"
        );
    }
}

fn time(value: &Value) -> jiff::Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

/// The node's one record in the history, once it has its impact.
async fn record_of(azure: &AzureEstate, node: &str) -> Value {
    eventually("the record, with its impact", secs(45), async || {
        let history = azure.estate.command(&["history", node, "-o", "json"]);
        let history: Value = history.spawn().succeed(secs(60)).await.parse().unwrap();
        Some(history["records"][0].clone()).filter(|record| record["impact"].is_object())
    })
    .await
}

pub async fn deallocated_and_started_again(azure: &AzureEstate) {
    let story = azure.story("deallocate", secs(5)).await;
    let doomed = &story.doomed;
    let went = azure.lose(&story, Loss::Deallocate).await;
    is_back_soon(&story, went).await;

    let is_complete = |node: &Value| {
        annotation(node, FENCE).is_some_and(|fence| fence["pods"][0]["back"].is_string())
    };
    let node = doomed.wait_until("the record", is_complete).await;
    let fence = annotation(&node, FENCE).unwrap();
    assert_eq!(fence["state"], "deallocated");
    assert_eq!(fence["notice"], marks::notice(&node)["id"]);
    assert_eq!(fence["pods"][0]["name"], "db-0");
    assert!(time(&fence["went"]) < time(&fence["proven"]));
    assert!(time(&fence["went"]) < time(&fence["pods"][0]["back"]));
    assert!(has_taint(&node, OUT_OF_SERVICE) && marks::is_cordoned(&node));

    let record = record_of(azure, &doomed.name).await;
    assert_eq!(record["cutoff"], "fenced");
    assert_eq!(record["fence"]["proven"], fence["proven"]);
    let wait = ["wait", "--for=condition=Drained", "node", &doomed.name];
    azure.estate.kubectl(&wait).await;

    // No agent runs on the new boot, so it is the controller that lifts the cordon.
    azure.arm.change_vm(&doomed.vm, |vm| vm.settle("running"));
    doomed.power_on().await;
    let is_lifted = |node: &Value| annotation(node, FENCE).is_none();
    let node = doomed.wait_until("the lift", is_lifted).await;
    assert!(!has_taint(&node, OUT_OF_SERVICE) && !marks::is_cordoned(&node));
}

/// The cloud provider deletes the Node as soon as it is not Ready, which is the worst that it can do.
pub async fn deleted_with_its_node(azure: &AzureEstate) {
    let story = azure.story("delete", millis(5)).await;
    let went = azure.lose(&story, Loss::Delete).await;
    is_back_soon(&story, went).await;
    assert!(azure.estate.try_get(&story.doomed.path()).await.is_none());

    until("the record in the log", secs(60), async || {
        let lines = azure.estate.controller().lines();
        let wanted = [&story.doomed.name, "deleted", "db-0", "back"];
        (lines.iter()).any(|line| wanted.iter().all(|part| line.text.contains(part)))
    })
    .await;
}

pub async fn host_failure(azure: &AzureEstate) {
    let story = azure.story("host", secs(5)).await;
    let (site, doomed) = (&story.site, &story.doomed);
    let tolerant = json!({"tolerations": [{"operator": "Exists"}]});
    site.run([
        Workload::deployment("web", 1).prefer(doomed),
        (Workload::deployment("stays", 1).prefer(doomed)).pod_spec(tolerant),
    ])
    .await;
    let went = azure.lose(&story, Loss::HostFailure).await;
    is_back_soon(&story, went).await;

    // Kubernetes would leave a pod that tolerates the taint in its endpoints for over 90 s.
    until("the endpoint to go", secs(20), async || {
        site.ready_endpoints("stays") == 0
    })
    .await;
    assert_eq!(site.pods("stays")[0]["spec"]["nodeName"], doomed.name);
    let both_are_back = |node: &Value| {
        annotation(node, FENCE).is_some_and(|fence| fence.to_string().matches("back").count() == 2)
    };
    doomed.wait_until("the record", both_are_back).await;

    // The VM is started, so that the controller has no proof with which to fence it again.
    azure.arm.change_vm(&doomed.vm, |vm| vm.settle("running"));
    let output = azure
        .estate
        .command(&["restore", &doomed.name])
        .spawn()
        .succeed(secs(60))
        .await;
    assert!(output.contains("fence lifted"), "{output}");
    assert!(annotation(&doomed.get().await, FENCE).is_none());

    // The loss had no notice, and is on record even so. It counts from the last heartbeat.
    let stays = site.apps_path("deployments", "stays");
    azure.estate.delete(&stays).await;
    let service = format!("/api/v1/namespaces/{}/services/stays", site.namespace);
    azure.estate.delete(&service).await;
    let record = record_of(azure, &doomed.name).await;
    assert_eq!(record["source"], "fence");
    let services = record["impact"]["services"].as_array().unwrap();
    let web = services.iter().find(|it| it["name"] == "host/web").unwrap();
    assert!(web["darkMs"].as_u64().unwrap() >= 20_000, "{record:#}");
    assert_eq!(record["fence"]["pods"][0]["name"], "db-0");
}

/// No cloud provider looks after this node, so only lastcall could remove a taint.
pub async fn anothers_taint_stays(azure: &AzureEstate) {
    let site = azure.estate.site("taints").await;
    let (ours, theirs) = tokio::join!(azure.machine(&site), azure.machine(&site));
    let taint = json!({"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"});
    let patch = json!({"spec": {"taints": [taint]}});
    azure.estate.patch(&theirs.path(), patch).await;
    for machine in [&ours, &theirs] {
        machine.power_off();
        azure.arm.change_vm(&machine.vm, |vm| vm.settle("stopped"));
    }
    for (machine, stays) in [(&ours, false), (&theirs, true)] {
        let is_cleared = |n: &Value| annotation(n, FENCE).is_some_and(|f| f["cleared"].is_string());
        let node = machine.wait_until("the fence", is_cleared).await;
        assert!(has_taint(&node, OUT_OF_SERVICE));
        azure.arm.change_vm(&machine.vm, |vm| vm.settle("running"));
        machine.power_on().await;
        let is_lifted = |node: &Value| annotation(node, FENCE).is_none();
        let node = machine.wait_until("the lift", is_lifted).await;
        assert_eq!(has_taint(&node, OUT_OF_SERVICE), stays);
    }
}
