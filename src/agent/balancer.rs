//! A plain VM takes itself out of its load balancers, with the controller's code.

use std::sync::Arc;

use lastcall_core::config::{LoadBalancerMode, Settings};
use lastcall_core::protocol::{Ack, Node};
use tokio::sync::watch::Receiver;

use crate::balancer::standalone;
use crate::cloud::azure::arm::Access;
use crate::cloud::metadata::Instance;

/// Runs the reconciler while the mode is `adminState`, and restarts it when its settings change.
pub async fn run(
    mut settings: Receiver<Arc<Settings>>,
    imds_url: reqwest::Url,
    instance: Receiver<Option<Instance>>,
    mut node: Receiver<Node>,
    set_ack: impl Fn(Option<Ack>),
) {
    // A VM that does not know its own id is in no pool, and would be acked as such.
    if node
        .wait_for(|node| node.provider_id.is_some() || node.is_on_another_cloud)
        .await
        .is_err()
    {
        return;
    }
    let access = Access {
        imds_url: imds_url.into(),
        environment: instance
            .borrow()
            .iter()
            .map(|it| it.environment.as_str())
            .collect(),
    };
    loop {
        let current = settings.borrow_and_update().load_balancer.clone();
        let work = standalone::run(current.clone(), access.clone(), node.clone(), &set_ack);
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
