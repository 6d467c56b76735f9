//! Fencing, with the real attach and detach controller and the chart's own rights. The stories mostly
//! wait for heartbeats to be missed, so they run side by side on one control plane.

mod no_proof;
mod proof;
mod rights;
mod uninstall;

use lab::vm_loss::AzureEstate;

const BINARY: &str = env!("CARGO_BIN_EXE_lastcall");

#[tokio::test]
async fn a_node_is_fenced_on_proof_and_never_without() {
    let azure = AzureEstate::with_fencing(BINARY).await;
    tokio::join!(
        Box::pin(proof::deallocated_and_started_again(&azure)),
        Box::pin(proof::deleted_with_its_node(&azure)),
        Box::pin(proof::host_failure(&azure)),
        Box::pin(proof::anothers_taint_stays(&azure)),
        Box::pin(no_proof::all_cases(&azure)),
        Box::pin(rights::the_policy_allows_no_more(&azure)),
    );
    rights::missing_ones_are_named(&azure).await;
    uninstall::removes_the_fence_and_the_record(&azure).await;
}
