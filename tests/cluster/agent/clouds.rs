//! What is the same on AWS and Google Cloud, and how the cloud is chosen.

use lab::cloud::{Cloud, Provider};
use lab::objects::Service;
use lab::{marks, secs, until};
use serde_json::json;

use super::rig::*;

const EXCLUDE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

async fn on_both(story: impl AsyncFn(Cloud)) {
    tokio::join!(
        story(Cloud::start(Provider::Aws)),
        story(Cloud::start(Provider::Gce))
    );
}

#[tokio::test]
async fn a_preemption_drains_in_order_and_a_restarted_agent_keeps_the_first_deadline() {
    on_both(async |cloud| {
        let rig = Rig::new().await;
        let low = rig.node.pod("low").grace(600).needs(AGES);
        rig.node
            .run([low, rig.node.pod("high").priority(1000)])
            .await;
        let config = format!("{NO_ACK}events: {{preempt: {{notice: 120s}}}}");
        let agent = rig.agent_on(&cloud, &config).await;
        cloud.preempt();
        let first = rig.notice().await;
        assert_eq!(
            (&first["reason"], &first["source"]),
            (&json!("spot-eviction"), &json!("imds"))
        );
        assert!((100..=120).contains(&seconds_left(&first)), "{first}");
        rig.asked("low").await;

        agent.kill();
        tokio::time::sleep(secs(3)).await;
        let _agent = rig.agent_on(&cloud, &config).await;
        let finished = rig.finish("low").await;
        assert!(rig.asked("high").await.asked >= finished);
        rig.ends_clean().await;
        let last = rig.notice().await;
        assert_eq!(
            (&last["id"], &last["deadline"]),
            (&first["id"], &first["deadline"])
        );
        assert!(rig.imds.requests().is_empty() && cloud.requests("/metadata/").is_empty());
    })
    .await;
}

#[tokio::test]
async fn maintenance_is_shown_then_drained_for_and_its_cancellation_restores_the_node() {
    on_both(async |cloud| {
        let rig = Rig::new().await;
        cloud.schedule_maintenance(secs(7 * 86_400));
        let _agent = rig.agent_on(&cloud, NO_ACK).await;
        let coming = |node: &serde_json::Value| {
            node["metadata"]["annotations"]["lastcall/events"].to_string()
        };
        let node = rig
            .node_where("the coming event", |node| coming(node).contains("redeploy"))
            .await;
        assert!(!marks::is_cordoned(&node));
        cloud.schedule_maintenance(secs(600));
        rig.ends_clean().await;
        assert_eq!(marks::label(&rig.node.get().await), Some("redeploy"));
        cloud.cancel_maintenance();
        assert!(marks::is_unmarked(&rig.restored().await));
    })
    .await;
}

#[tokio::test]
async fn the_firmware_or_else_the_node_names_the_cloud_and_no_other_is_asked() {
    for (provider, field, text) in [
        (Provider::Aws, "sys_vendor", "Amazon EC2\n"),
        (Provider::Gce, "product_name", "Google Compute Engine\n"),
        (Provider::Aws, "sys_vendor", "QEMU\n"),
        (Provider::Gce, "sys_vendor", "QEMU\n"),
    ] {
        let id = text.contains("QEMU").then(|| provider.provider_id());
        let rig = Rig::with_node(|node| node.set(json!({"spec": {"providerID": id}}))).await;
        let (cloud, root) = (Cloud::start(provider), tempfile::tempdir().unwrap());
        let dmi = root.path().join("sys/class/dmi/id");
        std::fs::create_dir_all(&dmi).unwrap();
        std::fs::write(dmi.join(field), text).unwrap();
        let agent = rig.command(NO_ACK).cloud(&cloud).args(&["--cloud", "auto"]);
        let _agent = agent.env("LASTCALL_HOST_ROOT", root.path()).start().await;
        cloud.preempt();
        rig.ends_clean().await;
        let own = if provider == Provider::Aws {
            "/latest/"
        } else {
            "/computeMetadata/"
        };
        assert_eq!(cloud.requests("").len(), cloud.requests(own).len());
    }
}

#[tokio::test]
async fn with_no_cloud_nothing_is_polled_and_a_shutdown_still_drains() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    let _agent = rig.command(NO_ACK).args(&["--cloud", "none"]).start().await;
    rig.logind.wait_held(SOON).await;
    rig.logind.begin_shutdown().await;
    rig.ends_clean().await;
    rig.logind.cancel_shutdown().await;
    rig.restored().await;
    assert!(rig.was_asked("web") && rig.imds.requests().is_empty());
}

#[tokio::test]
async fn the_exclude_label_is_set_and_removed_and_serving_pods_wait_for_it() {
    let rig = Rig::new().await;
    rig.node
        .run(["web", "batch"].map(|name| rig.node.pod(name)))
        .await;
    rig.cluster
        .create(Service::local(&rig.node.namespace, "web"))
        .await;
    let cloud = Cloud::start(Provider::Aws);
    let config = format!("{NO_ACK}loadBalancer: {{mode: excludeLabel, holdFor: 8s}}");
    let _agent = rig.agent_on(&cloud, &config).await;
    let event = cloud.preempt();
    let notice = rig
        .notice_where("the wait", |it| it.to_string().contains("deregistration"))
        .await;
    assert_eq!(notice["added"]["labels"][EXCLUDE], "lastcall");
    let (batch, web) = (rig.asked("batch").await, rig.asked("web").await);
    assert!(batch.asked < web.asked && web.asked >= event.at + secs(8));
    rig.ends_clean().await;
    cloud.end_preemption();
    assert!(rig.restored().await["metadata"]["labels"][EXCLUDE].is_null());
}

#[tokio::test]
async fn what_needs_azure_is_named_and_fails_no_drain_of_a_plain_vm() {
    on_both(async |cloud| {
        let rig = Rig::new().await;
        let config = "loadBalancer: {mode: adminState, resourceGroup: lab, subscription: lab, endpoint: 'http://127.0.0.1:1'}
phases: [{name: work, commands: [{run: ['true']}]}]";
        let agent = rig.command(config).args(&["--standalone"]).cloud(&cloud).start().await;
        agent.wait_for_log("needs-azure", SOON).await;
        cloud.preempt();
        until("a clean drain", SOON, async || {
            metric(&agent, r#"drains_total{reason="spot-eviction",outcome="clean"}"#).await == 1.0
        })
        .await;
        assert!(cloud.requests("/metadata/").is_empty());
    })
    .await;
}
