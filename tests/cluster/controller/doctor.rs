//! `lastcall doctor --controller`, and what the controller reports for the agents' doctors.

use lab::arm::{Call, Fault};

use super::*;

#[tokio::test]
async fn the_identity_each_pool_and_each_webhook_are_tried() {
    let (rig, arm) = Rig::with_pair().await;
    let inbox = Inbox::start(0);
    let doctor = async |secret: &str, webhook: &str| {
        let config = json!({"loadBalancer": arm.settings(), "webhooks": [{"url": webhook}]});
        let args = ["doctor", "--controller", "--webhooks"];
        let doctor = Lastcall::new(env!("CARGO_BIN_EXE_lastcall"), &args)
            .kubeconfig(rig.cluster.kubeconfig_for_token(&rig.token))
            .config(&config.to_string())
            .arm(&arm)
            .env("AZURE_CLIENT_SECRET", secret)
            .spawn();
        (doctor.wait(secs(60)).await.code(), doctor.stdout())
    };
    let expect = |(code, report): (Option<i32>, String), wanted, parts: &[&str]| {
        assert_eq!(code, Some(wanted), "{report}");
        assert!(parts.iter().all(|part| report.contains(part)), "{report}");
        assert!(!report.contains("secret-path"), "{report}");
    };
    let (secret, url) = (lab::arm::SECRET, inbox.url());
    expect(
        doctor(secret, &url).await,
        0,
        &["1 of 1 can be written", "1 of 1 took"],
    );
    assert_eq!((arm.writes(PAIR), arm.down(PAIR).len()), (1, 0));
    assert_eq!(inbox.bodies.lock().unwrap()[0]["stage"], "test");
    let wrong = doctor("wrong", "http://127.0.0.1:1/secret-path").await;
    expect(wrong, 1, &["azure-access-missing", "webhook-failing"]);
    for (code, advice) in [
        (
            "ModificationOfNICIpConfigBackendPoolNotSupported",
            "rules out Private Link",
        ),
        (
            "ModificationOfBackendAddressesInPoolIsNotSupportedWhenSyncModeIsAutomatic",
            "syncMode Manual",
        ),
    ] {
        arm.fail(Call::Write, PAIR, Fault::Error(400, code), 1);
        expect(doctor(secret, &url).await, 1, &["pool-unwritable", advice]);
    }

    arm.revoke("backendAddressPools/write");
    let _controller = rig.balancing(&arm, json!({})).start().await;
    lab::until("the Lease to name the missing right", SOON, async || {
        let lease = rig.cluster.try_get(LEASE).await.unwrap_or_default();
        let problems = &lease["metadata"]["annotations"]["lastcall/azure-problems"];
        problems.to_string().contains("backendAddressPools/write")
    })
    .await;
}

#[tokio::test]
async fn on_another_cloud_the_ack_is_skipped_and_azure_is_never_asked() {
    let (rig, arm) = tokio::join!(Rig::start(), Arm::start());
    let id = json!({"spec": {"providerID": lab::cloud::Provider::Aws.provider_id()}});
    rig.cluster
        .create(lab::objects::Node::new("a").set(id))
        .await;
    let settings = with(
        arm.settings(),
        json!({"subscription": "lab", "resourceGroup": "lab"}),
    );
    let controller = rig.controller(
        "one",
        &json!({"loadBalancer": settings, "recovery": {"mode": "fence"}}),
    );
    let controller = controller
        .arm(&arm)
        .env("AZURE_CLIENT_SECRET", lab::arm::SECRET)
        .start()
        .await;
    controller
        .wait_for_log("only Azure gives the proof", SOON)
        .await;
    rig.set_notice("a", notice("id")).await;
    let ack = rig.ack("a", "id").await;
    assert!(
        ack["result"] == "skipped" && ack["message"].to_string().contains("needs Azure"),
        "{ack}"
    );
    assert_eq!(arm.request_count(), 0);
}
