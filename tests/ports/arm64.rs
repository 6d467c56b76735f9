//! The static arm64 binary.

use lab::Lastcall;
use serde_json::json;

use crate::story::Story;

#[tokio::test]
async fn a_preempt_is_drained_and_restored() {
    let story = Story::new(json!({})).await;
    let binary = crate::built("aarch64-unknown-linux-gnu", "lastcall");
    // With no sysroot, QEMU can run only a static binary.
    let agent = Lastcall::new(
        "qemu-aarch64",
        &[&binary, "agent", "--node", &story.node.name],
    );
    let _agent = agent
        .kubeconfig(story.kubeconfig().await)
        .imds(&story.node.imds)
        .start()
        .await;
    story.is_drained_and_restored().await;
}
