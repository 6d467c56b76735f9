//! The VM stays after all.

use lab::{Estate, marks};
use serde_json::Value;

use super::{BINARY, SOON, Story, evicting_after, settled, web};

/// The agent evicts nothing for as long as the test takes.
async fn unhurried(name: &str) -> Story {
    let estate = Estate::shared(BINARY).await;
    Story::with(estate, name, &evicting_after(80), [web()]).await
}

#[tokio::test]
async fn before_the_replacement_is_ready_the_pod_is_put_back_and_can_be_released_again() {
    let story = Story::new("cancel-early", [web()]).await;
    let notice = story.until_held().await;
    story.doomed.cancel(&notice);
    story.assert_put_back(&notice).await;
    let is_clean = |node: &Value| marks::is_unmarked(node) && marks::holds(node).is_null();
    story.doomed.wait_until("the restore", is_clean).await;

    let again = story.until_held().await;
    story.ends_well(&again).await;
}

#[tokio::test]
async fn once_the_replacement_is_ready_the_old_pod_is_the_one_to_go() {
    let story = unhurried("cancel-late").await;
    let notice = story.until_held().await;
    story.spare.stall_starts(false);
    story.site.wait_ready("web", 2).await;
    story.doomed.cancel(&notice);

    let pods = settled(&story.site, "web", 1).await;
    assert_eq!(pods[0]["spec"]["nodeName"], story.spare.name);
    let impact = story.site.impact("web", notice.at);
    assert!(impact.dark.is_zero() && impact.clean == 1, "{impact:?}");
}

#[tokio::test]
async fn a_restore_by_hand_puts_the_pod_back() {
    let story = unhurried("by-hand").await;
    let notice = story.until_held().await;
    story.doomed.kill_agent();
    let restore = story.site.estate.command(&["restore", &story.doomed.name]);
    restore.spawn().succeed(SOON).await;
    story.assert_put_back(&notice).await;
}
