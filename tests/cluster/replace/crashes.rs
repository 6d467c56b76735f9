//! An agent, a controller or a whole node dies at each step.

use futures_util::future::join_all;
use lab::{ApiProxy, Estate, marks};
use serde_json::{Value, json};

use super::{
    BINARY, NOTICE, Story, assert_moved_with_one_copy, evicting_after, is_released, patient,
    settled, web,
};

#[tokio::test]
async fn an_agent_that_is_killed_at_each_step_still_leaves_no_gap() {
    // Each restart gets the phase's wait, since a busy machine may take long over the first steps.
    let config = evicting_after(10);
    let estate = Estate::shared(BINARY).await;
    let story = Story::with(estate, "agent-killed", &config, [web()]).await;
    let restart = async || drop(story.doomed.start_agent_with(&config).await);
    story.spare.stall_starts(true);

    let notice = story.doomed.preempt(NOTICE);
    story
        .doomed
        .wait_until("the mark", marks::is_cordoned)
        .await;
    restart().await;
    story.wait_replacement("web").await;
    story.wait_held("web").await;
    tokio::time::sleep_until((notice.at + lab::secs(11)).into()).await;
    restart().await;
    story.stays_held(&notice).await;

    story.doomed.kill_agent();
    story.spare.stall_starts(false);
    story.site.wait_ready("web", 2).await;
    restart().await;
    story.ends_well(&notice).await;
    assert_eq!(story.site.impact("web", notice.at).most_copies, 2);
}

#[tokio::test]
async fn a_released_pod_does_not_outlive_its_node() {
    let story = Story::new("node-deleted", [web()]).await;
    story.until_held().await;
    story.doomed.power_off();
    story.site.estate.delete(&story.doomed.path()).await;

    // With no kubelet, only Kubernetes' own collector can finish the deletion, a minute later.
    let is_going = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_string();
    let none_left = |pods: &[Value]| pods.iter().all(|pod| !is_released(pod) || is_going(pod));
    let began = std::time::Instant::now();
    (story
        .site
        .wait_pods("web", "the released pod's deletion", none_left))
    .await;
    assert!(began.elapsed() < lab::secs(35), "the collector deleted it");
    let staying = story
        .site
        .pods("web")
        .into_iter()
        .filter(|pod| !is_going(pod));
    let nodes: Vec<_> = staying.map(|pod| pod["spec"]["nodeName"].clone()).collect();
    assert_eq!(nodes, [story.spare.name.as_str()]);
}

/// Each story is brought to another step, so that one kill meets them all.
#[tokio::test]
async fn a_controller_that_is_killed_at_each_step_leaves_no_gap_and_no_released_pod() {
    let estate = Estate::without_controller(BINARY, json!({})).await;
    let proxy = ApiProxy::start(&estate);
    let kubeconfig = proxy.kubeconfig_for_token(estate.controller_token());
    (estate.start_controller_as(estate.controller_command().kubeconfig(kubeconfig))).await;
    let steps = [
        ("unanswered", evicting_after(80)),
        ("held", patient()),
        ("ready", patient()),
        ("cancelled", patient()),
        ("alone", patient()),
        ("unread", patient()),
    ];
    let stories = steps
        .iter()
        .map(|(name, config)| Story::with(&estate, name, config, [web()]));
    let stories = join_all(stories).await;
    let [unanswered, held, ready, cancelled, alone, unread] = &stories[..] else {
        unreachable!()
    };

    // The controller cannot list this pod's Deployment until after the agent would have evicted it.
    proxy.fail("GET", "/namespaces/unread/deployments", 500, usize::MAX);
    let unread_notice = unread.doomed.preempt(NOTICE);
    unread.stays_held(&unread_notice).await;
    proxy.heal();
    unread.doomed.drained().await;
    settled(&unread.site, "web", 1).await;

    // This pod is released, but the controller cannot say so on the Node.
    proxy.fail("PATCH", &unanswered.doomed.path(), 500, usize::MAX);
    unanswered.spare.stall_starts(true);
    let unanswered_notice = unanswered.doomed.preempt(NOTICE);
    let (held_notice, ready_notice, cancelled_notice, ()) = tokio::join!(
        held.until_held(),
        ready.until_held(),
        cancelled.until_held(),
        unanswered.wait_replacement("web"),
    );
    estate.kill_controller();

    ready.spare.stall_starts(false);
    cancelled.doomed.cancel(&cancelled_notice);
    let alone_notice = alone.doomed.preempt(NOTICE);
    assert_moved_with_one_copy(&alone.site, "web", alone_notice.at).await;
    held.stays_held(&held_notice).await;
    let has_no_notice = |node: &Value| marks::notice(node).is_null();
    (cancelled.doomed.wait_until("the restore", has_no_notice)).await;

    estate.start_controller().await;
    ready.ends_well(&ready_notice).await;
    cancelled.assert_put_back(&cancelled_notice).await;
    held.stays_held(&held_notice).await;
    held.ends_well(&held_notice).await;
    unanswered.wait_held("web").await;
    unanswered.doomed.cancel(&unanswered_notice);
    unanswered.assert_put_back(&unanswered_notice).await;
    for story in &stories {
        settled(&story.site, "web", 1).await;
        let most_copies = story.site.impact("web", unanswered_notice.at).most_copies;
        assert!(most_copies <= 2, "{}", story.site.namespace);
    }
}
