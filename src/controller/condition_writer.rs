//! Keeps the standard conditions of each Node true, beside the loop so that no ack waits for it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use lastcall_core::conditions;
use lastcall_core::protocol::Node;
use tokio::sync::watch::Sender;
use tokio::time::sleep;

use crate::balancer::driver::Driver;
use crate::kubernetes::{ApiError, Kube, node_conditions};

/// A write conflicts with the agent's own, so the first moments of a drain are left to the agent.
const TICK: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 2;

/// The names of the Nodes whose conditions are wrong, or will be.
#[derive(Default)]
pub struct ConditionWriter(Sender<BTreeSet<String>>);

impl ConditionWriter {
    pub fn node_changed(&self, node: &Node) {
        let now = Timestamp::now();
        if conditions::will_change(node, now) || !conditions::changes(node, now).is_empty() {
            self.look_at(node.name.clone());
        }
    }

    fn look_at(&self, name: String) {
        self.0.send_if_modified(|names| names.insert(name));
    }

    pub async fn run(&self, kube: &Kube, driver: &Driver) {
        let mut names = self.0.subscribe();
        let mut was_failing = false;
        while names.wait_for(|names| !names.is_empty()).await.is_ok() {
            sleep(if was_failing { AFTER_FAILURE } else { TICK }).await;
            let writes = stream::iter(self.0.send_replace(BTreeSet::new()))
                .map(|name| self.write(kube, driver, name))
                .buffer_unordered(AT_ONCE);
            let results: Vec<_> = writes.collect().await;
            let error = results.into_iter().find_map(Result::err);
            if let (Some(error), false) = (&error, was_failing) {
                tracing::warn!("cannot write a Node's conditions: {error}");
            }
            was_failing = error.is_some();
        }
    }

    async fn write(&self, kube: &Kube, driver: &Driver, name: String) -> Result<(), ApiError> {
        let now = Timestamp::now();
        let work = driver.state().node(&name).map(|node| {
            let changes = conditions::changes(node, now);
            (
                node.uid.clone(),
                changes,
                conditions::will_change(node, now),
            )
        });
        let Some((uid, changes, will_change)) = work else {
            return Ok(());
        };
        let mut is_right = changes.is_empty();
        let mut result = Ok(());
        if !is_right && driver.is_leading() {
            result = node_conditions::write(kube, &name, &uid, &changes).await;
            is_right = result.is_ok();
        }
        if will_change || !is_right {
            self.look_at(name);
        }
        result.or_else(|error| {
            if error.is_not_found() {
                Ok(())
            } else {
                Err(error)
            }
        })
    }
}
