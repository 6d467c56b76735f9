//! Evictions that are refused.

use std::process::Command;

use lab::http::{Server, reply};
use lab::objects::Budget;
use lab::pki::Pki;
use lab::{millis, process, secs, until};
use serde_json::{Value, json};

use super::rig::*;

/// `guarded` cannot be evicted, has 10 s of grace and needs 1 s. On 30 s of notice the end is at
/// 28 s, so it is deleted at 15 s, and nothing else waits for that. `why` is the refusal, if there
/// is one. Without one, the delete overrides nothing.
async fn is_overridden_in_time(rig: &Rig, why: Option<&str>) {
    let phases = "phases: [{name: a, minPriority: 0, time: 1s}, {name: b, minPriority: 1}]";
    let _agent = rig.agent(&format!("{NO_ACK}{phases}")).await;
    let event = rig.preempt(30);
    let guarded = rig.ended("guarded").await;
    assert!(guarded.asked >= event.deadline - secs(16));
    assert_eq!((guarded.grace, guarded.exit_code), (10, Some(0)));
    let condition = rig.sent("PATCH", "/guarded/status").remove(0);
    let delete = rig.sent("DELETE", "/guarded").remove(0);
    assert_has(&condition.body.to_string(), "DisruptionTarget");
    // The delete waits a second for the condition, which on a busy machine may not be enough.
    let waited = delete.at >= event.deadline - secs(14) - millis(100);
    assert!(guarded.disruption.is_some() || waited);
    for other in ["/beside/eviction", "/later/eviction"] {
        assert!(rig.sent("POST", other)[0].at < delete.at);
    }
    let (progress, by) = match why {
        Some(why) => (rig.ends_unclean(why).await, "override"),
        None => (rig.ends_clean().await, "fallback"),
    };
    assert_eq!(item(&progress, "guarded")["by"], by);
}

async fn three_pods() -> Rig {
    let rig = Rig::new().await;
    let pod = |name| rig.node.pod(name).grace(10).needs(secs(1));
    let pods = [pod("guarded"), pod("beside"), pod("later").priority(1000)];
    rig.node.run(pods).await;
    rig
}

#[tokio::test]
async fn a_pod_whose_budget_always_refuses_is_deleted_in_time_for_its_whole_grace() {
    let rig = three_pods().await;
    rig.node.budget("guarded", 1).await;
    is_overridden_in_time(&rig, Some("disruption budget")).await;
    assert!(rig.sent("POST", "/guarded/eviction").len() > 1);
}

#[tokio::test]
async fn a_pod_under_two_budgets_is_treated_alike() {
    let rig = three_pods().await;
    rig.node.budget("guarded", 0).await;
    let second = Budget::new(&rig.node.namespace, "guarded", 0);
    rig.cluster
        .create(second.set(json!({"metadata": {"name": "second"}})))
        .await;
    is_overridden_in_time(&rig, Some("more than one PodDisruptionBudget")).await;
}

#[tokio::test]
async fn a_pod_whose_eviction_a_webhook_denies_is_treated_alike() {
    let rig = three_pods().await;
    let _webhook = guard_by_webhook(&rig, false).await;
    is_overridden_in_time(&rig, Some("not today")).await;
}

#[tokio::test]
async fn a_pod_whose_eviction_hangs_in_a_webhook_is_deleted_in_time_too() {
    let rig = three_pods().await;
    let _webhook = guard_by_webhook(&rig, true).await;
    is_overridden_in_time(&rig, None).await;
}

/// A real admission webhook for evictions in the test's namespace.
async fn guard_by_webhook(rig: &Rig, hangs: bool) -> Server {
    let pki = Pki::new().await;
    let tls = Some(pki.server(&[]).await.acceptor(&[]));
    let server = Server::start("127.0.0.1", tls, move |request| async move {
        let review: Value = serde_json::from_slice(request.body()).unwrap();
        let request = &review["request"];
        let allowed = request["name"] != "guarded";
        if hangs && !allowed && request["dryRun"] != true {
            std::future::pending::<()>().await;
        }
        let status = json!({"code": 404, "message": "not today"});
        let response = json!({"uid": request["uid"], "allowed": allowed, "status": status});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        Some(reply(200, review.to_string()))
    });
    let ca = process::run(Command::new("base64").arg("-w0").arg(pki.ca_file())).await;
    let namespace = &rig.node.namespace;
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": namespace},
        "webhooks": [{
            "name": "guard.example.com", "admissionReviewVersions": ["v1"],
            "sideEffects": "None", "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{}", server.address()), "caBundle": ca.trim()},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
        }],
    });
    rig.cluster.create(webhook).await;
    let path = rig.node.pod_path("guarded") + "/eviction?dryRun=All";
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "guarded"}});
    until("the webhook to be in force", SOON, async || {
        let answer = rig
            .cluster
            .request("POST", &path, lab::api::JSON, &eviction);
        answer.await.1.to_string().contains("not today")
    })
    .await;
    server
}

#[tokio::test]
async fn a_budget_that_relents_lets_the_eviction_through() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web").grace(10)]).await;
    rig.node.budget("web", 1).await;
    let agent = rig.agent(NO_ACK).await;
    rig.preempt(90);
    agent.wait_for_log("cannot evict", SOON).await;
    let budgets = format!("/apis/policy/v1/namespaces/{}", rig.node.namespace);
    let lenient = json!({"spec": {"minAvailable": 0}});
    rig.cluster
        .patch(&format!("{budgets}/poddisruptionbudgets/web"), lenient)
        .await;
    let web = rig.asked("web").await;
    assert_eq!(web.disruption.as_deref(), Some("EvictionByEvictionAPI"));
    rig.ends_clean().await;
}

#[tokio::test]
async fn no_budget_is_overridden_in_the_first_quarter() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web").grace(600)]).await;
    rig.node.budget("web", 1).await;
    let _agent = rig.agent(NO_ACK).await;
    let event = rig.preempt(30);
    let web = rig.asked("web").await;
    assert!(web.asked >= event.at + secs(7));
    assert!((10..=21).contains(&web.grace), "{}", web.grace);
}

#[tokio::test]
async fn a_budget_that_is_to_be_respected_is_never_overridden() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web").grace(1)]).await;
    rig.node.budget("web", 1).await;
    let events = "events: {preempt: {disruptionBudgets: respect}}";
    let _agent = rig.agent(&format!("{NO_ACK}{events}")).await;
    rig.preempt(10);
    rig.ends_unclean("not stopped").await;
    rig.settle().await;
    assert!(!rig.was_asked("web"));
}

#[tokio::test]
async fn pods_that_share_a_budget_are_all_evicted_without_an_override() {
    let rig = Rig::new().await;
    let pod = |n| rig.node.pod(&format!("web-{n}")).label("app", "web");
    rig.node.run((0..4).map(pod)).await;
    rig.node.budget("web", 0).await;
    let _agent = rig.agent(NO_ACK).await;
    rig.preempt(900);
    let progress = rig.ends_clean().await;
    assert_eq!(progress["items"].as_array().unwrap().len(), 4);
    assert_eq!(rig.sent("DELETE", "").len(), 0);
}
