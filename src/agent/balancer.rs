//! A plain VM takes itself out of its load balancers, with the controller's code.

use std::sync::Arc;

use lastcall_core::config::{LoadBalancerMode, Settings};
use lastcall_core::protocol::{Ack, Node};
use tokio::sync::watch::Receiver;

use crate::balancer::standalone;

/// Runs the reconciler while the mode is `adminState`, and restarts it when its settings change.
pub async fn run(
    mut settings: Receiver<Arc<Settings>>,
    imds_url: reqwest::Url,
    mut node: Receiver<Node>,
    set_ack: impl Fn(Option<Ack>),
) {
    // A VM that does not know its own id is in no pool, and would be acked as such.
    if node
        .wait_for(|node| node.provider_id.is_some())
        .await
        .is_err()
    {
        return;
    }
    loop {
        let current = settings.borrow_and_update().load_balancer.clone();
        let work = standalone::run(
            current.clone(),
            imds_url.to_string(),
            node.clone(),
            &set_ack,
        );
        let changed = async {
            settings
                .wait_for(|s| s.load_balancer != current)
                .await
                .is_ok()
        };
        let carry_on = tokio::select! {
            () = work, if current.mode == LoadBalancerMode::AdminState => false,
            changed = changed => changed,
        };
        if !carry_on {
            return;
        }
    }
}
