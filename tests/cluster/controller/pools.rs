//! Mode `adminState`: every kind of pool and identity, the guards, and a leader that is killed.

use lab::arm::{self, Call, Fault, Member};
use lab::objects::{Node, Service};
use lab::{millis, until};

use super::*;

/// Node, VM: uniform, one whose name starts like that, flexible, and standalone.
const NODES: [(&str, &str); 4] = [
    ("a", "set_1"),
    ("b", "set_10"),
    ("c", "flex_0a1b2c3d"),
    ("d", "pet"),
];
const POOLS: [&str; 4] = ["internal/nics", "public/v4", "public/v4-IPv6", "third/v4"];

fn by_ip(prefix: &str) -> Vec<Member> {
    let member = |(n, (name, _)): (usize, &(&str, &str))| Member::ip(name, &format!("{prefix}{n}"));
    NODES.iter().enumerate().map(member).collect()
}

#[tokio::test]
async fn a_node_leaves_all_of_its_pools_and_comes_back() {
    let (rig, arm) = tokio::join!(Rig::start(), Arm::start());
    for (n, (name, vm)) in NODES.into_iter().enumerate() {
        let addresses = [format!("10.0.0.{n}"), format!("fd00::{n}")];
        let addresses = addresses.map(|address| json!({"type": "InternalIP", "address": address}));
        let status = json!({"status": {"addresses": addresses}});
        rig.cluster.create(Node::new(name).vm(vm).set(status)).await;
    }
    let elsewhere = lab::objects::provider_id("x").replace("lab-rg", "no-such-group");
    rig.cluster
        .create(Node::new("lost").set(json!({"spec": {"providerID": elsewhere}})))
        .await;
    rig.cluster.create(Node::new("poolless").vm("set_99")).await;
    arm.set_pool(POOLS[0], NODES.map(|(name, vm)| Member::nic(name, vm)));
    arm.set_pool(POOLS[1], by_ip("10.0.0."));
    arm.set_pool(POOLS[2], by_ip("FD00:0::"));
    arm.set_pool(
        POOLS[3],
        by_ip("10.0.0.")
            .into_iter()
            .chain([Member::ip("stranger", "10.9.9.9")]),
    );
    arm.set_outbound_pool("public/egress", by_ip("10.0.0."));
    arm.overwrite(POOLS[3], "stranger", "Down");
    // Left by an earlier owner of the address.
    arm.overwrite(POOLS[1], "d", "Down");

    bad_identities_show_at_the_start(&rig, &arm).await;

    let token_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token_file, arm::ASSERTION).unwrap();
    let start = || {
        rig.balancing(&arm, json!({"restoreAfter": "500ms"}))
            .env("AZURE_CLIENT_SECRET", "")
            .env("AZURE_FEDERATED_TOKEN_FILE", token_file.path())
            .env("LASTCALL_LOG", "trace")
            .start()
    };
    let controller = start().await;
    wait_down(&arm, POOLS[1], &[]).await;
    let before = arm.pool(POOLS[0])["properties"].clone();

    for name in ["a", "c", "lost", "poolless"] {
        rig.set_notice(name, notice("first")).await;
    }
    for name in ["a", "c"] {
        assert_eq!(rig.ack(name, "first").await["result"], "down");
        assert!(
            POOLS
                .iter()
                .all(|pool| arm.down(pool).contains(&name.into()))
        );
    }
    assert_eq!(arm.down(POOLS[0]), ["a", "c"]);
    assert_eq!(rig.ack("poolless", "first").await["result"], "skipped");
    assert_eq!(rig.ack("lost", "first").await["result"], "failed");
    let failure = rig
        .event("lost", "LoadBalancerAdminStateUpdateFailed")
        .await;
    assert!(failure.contains("ResourceGroupNotFound"), "{failure}");
    assert!(
        rig.event("a", "LoadBalancerAdminStateDown")
            .await
            .contains(POOLS[2])
    );

    arm.overwrite(POOLS[1], "a", "None");
    wait_down(&arm, POOLS[1], &["a", "c"]).await;

    local_service_keeps_its_last_node(&rig, &arm).await;
    for name in ["a", "b", "c", "d"] {
        rig.set_notice(name, Value::Null).await;
    }
    all_back(&arm).await;
    assert!(marks::is_unmarked(&rig.node("a").await));
    rig.event("a", "LoadBalancerAdminStateNone").await;
    assert_eq!(arm.pool(POOLS[0])["properties"], before);
    assert_eq!(arm.writes("public/egress"), 0);
    assert_eq!(
        metric(&controller, "ack_seconds_count{result=\"down\"}").await,
        2.0
    );
    assert!(
        metric(
            &controller,
            "arm_requests_total{call=\"write\",outcome=\"ok\"}"
        )
        .await
            >= 8.0
    );
    assert_eq!(metric(&controller, "nodes_waiting").await, 0.0);
    assert!(
        !controller.output().contains(arm::TOKEN) && !controller.output().contains(arm::ASSERTION)
    );

    controller.kill();
    killed_at_each_step(&rig, &arm).await;
}

async fn all_back(arm: &Arm) {
    for pool in &POOLS[..3] {
        wait_down(arm, pool, &[]).await;
    }
    wait_down(arm, POOLS[3], &["stranger"]).await;
}

async fn bad_identities_show_at_the_start(rig: &Rig, arm: &Arm) {
    let wrong = rig
        .balancing(arm, json!({}))
        .env("AZURE_CLIENT_SECRET", "wrong-secret");
    let controller = wrong.start().await;
    let line = controller
        .wait_for_log("cannot get an Azure token with a client secret", SOON)
        .await;
    assert!(
        line.text.contains("AADSTS7000215") && !line.text.contains("wrong-secret"),
        "{}",
        line.text
    );
    rig.set_notice("a", notice("no-token")).await;
    assert_eq!(rig.ack("a", "no-token").await["result"], "failed");
    rig.set_notice("a", Value::Null).await;
    controller.kill();

    arm.revoke("/write");
    arm.revoke("/action");
    let controller = rig.balancing(arm, json!({})).start().await;
    for action in [
        "loadBalancers/backendAddressPools/write",
        "virtualNetworks/joinLoadBalancer/action",
    ] {
        controller
            .wait_for_log(&format!("lacks Microsoft.Network/{action}"), SOON)
            .await;
    }
    assert!(metric(&controller, "azure_problems").await >= 2.0);
    assert!(arm.requests(Call::Write, "").is_empty());
    controller.kill();
    arm.heal();

    arm.revoke("permissions/read");
    let controller = rig.balancing(arm, json!({})).start().await;
    controller
        .wait_for_log("lacks Microsoft.Authorization/permissions/read", SOON)
        .await;
    assert!(!controller.output().contains("lacks Microsoft.Network"));
    controller.kill();
    arm.heal();
}

async fn local_service_keeps_its_last_node(rig: &Rig, arm: &Arm) {
    let slice = |node: &str| {
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "web-1", "namespace": "default", "labels": {"kubernetes.io/service-name": "web"}},
            "endpoints": [{"addresses": ["10.244.0.9"], "nodeName": node}],
        })
    };
    rig.cluster.apply(slice("b")).await;
    rig.cluster.create(Service::local("default", "web")).await;
    // The watches of Services and of Nodes are in no order, and the first shows nowhere outside.
    tokio::time::sleep(millis(500)).await;
    rig.set_notice("b", notice("serving")).await;
    let ack = rig.ack("b", "serving").await;
    assert_eq!(ack["result"], "skipped");
    assert!(
        ack["message"]
            .as_str()
            .unwrap()
            .contains("Service default/web")
    );
    assert_eq!(arm.down(POOLS[1]), ["a", "c"]);

    rig.cluster.apply(slice("d")).await;
    until("the ack to become down", SOON, async || {
        rig.ack("b", "serving").await["result"] == "down"
    })
    .await;
    rig.cluster
        .delete("/api/v1/namespaces/default/services/web")
        .await;
    rig.set_notice("d", notice("last")).await;
    assert_eq!(rig.ack("d", "last").await["result"], "skipped");
    assert_eq!(arm.down(POOLS[1]), ["a", "b", "c"]);
}

/// The successor has the same name, and so need not wait for the Lease.
async fn killed_at_each_step(rig: &Rig, arm: &Arm) {
    const POOL: &str = POOLS[3];
    arm.set_write_latency(millis(700));
    let proxy = lab::ApiProxy::start(&rig.cluster);
    let start = async || {
        let controller = rig.balancing(arm, json!({"restoreAfter": "0s", "pools": [POOL]}));
        controller
            .kubeconfig(proxy.kubeconfig_for_token(&rig.token))
            .start()
            .await
    };
    let mut controller = start().await;
    for step in ["read", "put", "reply", "poll", "cancel", "read-back", "ack"] {
        let sent = |call| arm.requests(call, "third").len();
        let reach = async |call, fault| {
            let before = sent(call);
            arm.fail(call, "third", fault, 1);
            until(step, SOON, async || sent(call) > before).await;
        };
        let killing_point = async {
            match step {
                "read" => reach(Call::Read, Fault::Hang).await,
                "put" => reach(Call::Write, Fault::Hang).await,
                "reply" => reach(Call::Write, Fault::LoseReply).await,
                "poll" => reach(Call::Poll, Fault::Hang).await,
                "cancel" => reach(Call::Write, Fault::Cancel).await,
                "read-back" => {
                    reach(Call::Poll, Fault::Ignore).await;
                    reach(Call::Read, Fault::Hang).await;
                }
                _ => {
                    let before = proxy.requests("PATCH", "/nodes/a").len();
                    proxy.fail("PATCH", "/nodes/a", 500, usize::MAX);
                    until(step, SOON, async || {
                        proxy.requests("PATCH", "/nodes/a").len() > before
                    })
                    .await;
                }
            }
        };
        tokio::join!(biased; killing_point, rig.set_notice("a", notice(step)));
        controller.kill();
        proxy.heal();
        controller = start().await;
        assert_eq!(rig.ack("a", step).await["result"], "down", "{step}");
        assert_eq!(
            arm.down(POOL),
            ["a", "stranger"],
            "a false ack after {step}"
        );
        arm.set_write_latency(millis(0));
        rig.set_notice("a", Value::Null).await;
        wait_down(arm, POOL, &["stranger"]).await;
        arm.set_write_latency(millis(700));
    }
}
