//! What the agent's HTTP port answers.

use std::sync::Arc;
use std::time::Duration;

use lastcall_core::agent::AgentState;
use lastcall_core::protocol::WaitReason;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;

use super::health::Health;
use super::metrics::Metrics;
use super::options::Options;
use super::shared::{LoopState, Shared};
use crate::observe::http::{Reply, Routes};
use crate::os::facts::LockStatus;

/// This spans several heartbeats, so that a busy machine is not taken for a stuck loop.
const STUCK_AFTER: Duration = Duration::from_secs(15);

pub fn new(
    options: &Options,
    shared: Shared,
    lock: Receiver<LockStatus>,
    metrics: Metrics,
    registry: Registry,
) -> Routes {
    let node = options.node.clone();
    Arc::new(move |path| {
        let shared = shared.lock();
        let lock = lock.borrow();
        let unless = |bad: bool, why: &str| Reply::probe(if bad { Err(why) } else { Ok(()) });
        Some(match path {
            "/healthz" => unless(
                shared.last_turn.elapsed() > STUCK_AFTER,
                "the loop is stuck",
            ),
            "/readyz" => {
                let why = shared
                    .health
                    .cache_error()
                    .unwrap_or("the caches are filling");
                unless(!shared.health.ready, why)
            }
            "/lb" => unless(shared.state.is_out_of_service(), "draining"),
            "/status" => Reply::json(&status(&node, &shared, &lock)),
            "/metrics" => {
                update_gauges(&metrics, &shared, &lock);
                Reply::metrics(&registry)
            }
            _ => return None,
        })
    })
}

/// Each dependency that has been tried, with its error if it has one.
fn dependencies<'a>(
    health: &'a Health,
    lock: &'a LockStatus,
) -> Vec<(&'static str, Option<&'a str>)> {
    let tried = health
        .statuses()
        .map(|(dependency, status)| (dependency.into(), status.error()));
    let lock = lock.tried.then_some(("logind", lock.error.as_deref()));
    tried.chain(lock).collect()
}

fn seconds_left(shared: &LoopState) -> Option<f64> {
    let left = shared.state.deadline()?.since(shared.clock.now().mono);
    Some(left.as_secs_f64())
}

fn stage(state: &AgentState) -> &'static str {
    if state.is_draining() {
        "draining"
    } else if state.deadline().is_some() {
        "drained"
    } else if state.is_out_of_service() {
        "marked"
    } else {
        "idle"
    }
}

fn status(node: &str, shared: &LoopState, lock: &LockStatus) -> Value {
    let state = &shared.state;
    let faults = dependencies(&shared.health, lock).into_iter();
    let faults: serde_json::Map<_, _> = faults
        .filter_map(|(name, fault)| Some((name.to_owned(), fault?.into())))
        .collect();
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "node": node,
        "vm": shared.health.vm_name,
        "nodeGroup": shared.node_group,
        "state": stage(state),
        "degraded": !faults.is_empty(),
        "faults": faults,
        "lockHeld": lock.held,
        "shutdownLimitSeconds": lock.limit.map(|limit| limit.as_secs_f64()),
        "tasks": tokio::runtime::Handle::current().metrics().num_alive_tasks(),
        "secondsLeft": seconds_left(shared),
        "notice": state.notice(),
        "lastDrain": shared.last_drain,
    })
}

fn update_gauges(metrics: &Metrics, shared: &LoopState, lock: &LockStatus) {
    for (name, fault) in dependencies(&shared.health, lock) {
        let gauge = metrics.up.get_or_create(&[("dependency", name)]);
        gauge.set(fault.is_none().into());
    }
    metrics.lock_held.set(lock.held.into());
    metrics
        .shutdown_limit
        .set(lock.limit.unwrap_or_default().as_secs_f64());
    metrics.draining.set(shared.state.is_draining().into());
    metrics.marked.set(shared.state.is_out_of_service().into());
    metrics.deadline.set(seconds_left(shared).unwrap_or(0.0));
    let now = shared.clock.now().mono;
    for &reason in <WaitReason as strum::VariantArray>::VARIANTS {
        let waits = shared.state.waits().filter(|(other, _)| *other == reason);
        let left: Vec<_> = waits.map(|(_, until)| until.since(now)).collect();
        let labels = [("reason", reason.into())];
        metrics.held.get_or_create(&labels).set(left.len() as i64);
        let longest = left.into_iter().max().unwrap_or_default();
        metrics
            .hold_left
            .get_or_create(&labels)
            .set(longest.as_secs_f64());
    }
}
