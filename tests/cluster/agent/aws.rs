//! What is particular to AWS.

use lab::cloud::{Cloud, Provider};
use lab::{marks, until};

use super::rig::*;

const SPOT: &str = "spot/instance-action";
const TARGET_STATE: &str = "autoscaling/target-lifecycle-state";

#[tokio::test]
async fn one_token_serves_until_it_expires_and_a_tag_sets_the_time_of_a_scale_in() {
    let (rig, aws) = (Rig::new().await, Cloud::start(Provider::Aws));
    aws.set("tags/instance/Name", Some("web"));
    aws.set(
        "tags/instance/lastcall.events.terminate.notice",
        Some("10m"),
    );
    let agent = rig.agent_on(&aws, NO_ACK).await;
    aws.wait_reads(SPOT, 2).await;
    assert_eq!(aws.requests("api/token").len(), 1);
    aws.expire_tokens();
    aws.set(TARGET_STATE, Some("Terminated"));
    let notice = rig.notice().await;
    assert_eq!(notice["reason"], "terminate");
    assert!((540..=600).contains(&seconds_left(&notice)), "{notice}");
    rig.ends_clean().await;
    assert_eq!(aws.requests("api/token").len(), 2);
    assert_eq!(
        metric(&agent, r#"imds_polls_total{outcome="status"}"#).await,
        0.0
    );
    assert!(aws.requests("instance/Name").is_empty() && !agent.output().contains("AQAE"));
}

#[tokio::test]
async fn with_no_token_it_uses_v1_or_names_the_hop_limit() {
    let (rig, aws) = (Rig::new().await, Cloud::start(Provider::Aws));
    aws.lose_tokens(false);
    let agent = rig.command(NO_ACK).cloud(&aws).start().await;
    agent.wait_for_log("hop limit", SOON).await;
    aws.lose_tokens(true);
    aws.preempt();
    rig.ends_clean().await;
}

#[tokio::test]
async fn each_path_fails_and_clears_on_its_own() {
    let (rig, aws) = (Rig::new().await, Cloud::start(Provider::Aws));
    aws.fail(TARGET_STATE, Some(500));
    let agent = rig.agent_on(&aws, NO_ACK).await;
    agent
        .wait_for_log(&format!("{TARGET_STATE}: HTTP 500"), SOON)
        .await;
    aws.preempt();
    rig.ends_clean().await;

    aws.fail(TARGET_STATE, None);
    aws.fail(SPOT, Some(500));
    aws.wait_reads(TARGET_STATE, 1).await;
    aws.wait_reads(SPOT, 2).await;
    assert!(marks::is_cordoned(&rig.node.get().await));

    aws.fail(TARGET_STATE, Some(403));
    aws.fail(SPOT, None);
    aws.end_preemption();
    assert!(marks::is_unmarked(&rig.restored().await));
}

#[tokio::test]
async fn a_rebalance_recommendation_asks_for_a_turn_and_hibernation_leaves_no_time() {
    let (rig, aws) = (Rig::new().await, Cloud::start(Provider::Aws));
    let _agent = rig
        .agent_on(
            &aws,
            &format!("{NO_ACK}events: {{rebalance: {{action: prepare}}}}"),
        )
        .await;
    aws.set(
        "events/recommendations/rebalance",
        Some(r#"{"noticeTime": "2020-11-05T08:22:00Z"}"#),
    );
    until("the advisory", SOON, async || {
        let node = rig.node.get().await;
        node["metadata"]["annotations"]["lastcall/events"]
            .to_string()
            .contains("rebalance")
    })
    .await;
    aws.set(
        SPOT,
        Some(r#"{"action": "hibernate", "time": "IN_TWO_MINUTES"}"#),
    );
    assert!(seconds_left(&rig.notice().await) <= 0);
}
