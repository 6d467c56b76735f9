//! Telling Azure that an event may start early.

use lab::imds::{Endpoint, Event, Fault};
use lab::{eventually, secs};

use super::rig::*;

#[tokio::test]
async fn an_event_is_approved_after_the_pods_and_the_ack_and_a_failed_try_is_repeated() {
    let rig = Rig::new().await;
    rig.node.run([rig.node.pod("web")]).await;
    let _agent = rig.agent("").await;
    rig.imds.fail(Endpoint::Approval, Fault::Status(500), 1);
    let event = rig.announce("Terminate", 600);
    rig.ended("web").await;
    rig.settle().await;
    let tried = |request: &lab::imds::Request| request.endpoint == Some(Endpoint::Approval);
    assert!(!rig.imds.requests().iter().any(tried));
    rig.ack("down").await;
    let approval = eventually("the approval", SOON, async || rig.imds.approvals().pop()).await;
    assert_eq!(approval.event_id, event.id);
    rig.settle().await;
    assert_eq!(rig.imds.approvals().len(), 1);
}

#[tokio::test]
async fn by_default_only_a_users_reboot_of_this_vm_alone_is_approved() {
    let rig = Rig::new().await;
    let _agent = rig.agent(NO_ACK).await;
    let reboot = || Event::new("Reboot", secs(600));
    let both = [rig.node.vm.as_str(), "neighbour_1"];
    rig.imds.announce(reboot());
    rig.imds.announce(reboot().by_user().resources(&both));
    rig.imds.announce(reboot().by_user().resources(&both[1..]));
    rig.preempt(600);
    rig.ends_clean().await;
    let wanted = rig.imds.announce(reboot().by_user());
    eventually("the approval", SOON, async || rig.imds.approvals().pop()).await;
    rig.settle().await;
    let approved: Vec<_> = rig
        .imds
        .approvals()
        .into_iter()
        .map(|a| a.event_id)
        .collect();
    assert_eq!(approved, [wanted.id]);
}

#[tokio::test]
async fn an_unclean_drain_approves_nothing() {
    let approvals = async |needs, ack, problem| {
        let rig = Rig::new().await;
        rig.node
            .run([rig.node.pod("web").grace(1).needs(needs)])
            .await;
        let _agent = rig.agent("").await;
        rig.announce("Terminate", 600);
        rig.ack(ack).await;
        rig.ends_unclean(problem).await;
        rig.settle().await;
        rig.imds.approvals().len()
    };
    let killed = approvals(AGES, "down", "killed");
    let refused = approvals(secs(0), "failed", "load balancer");
    assert_eq!(tokio::join!(killed, refused), (0, 0));
}
