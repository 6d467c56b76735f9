//! What the agent's HTTP port answers.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;

use super::metrics::Metrics;
use super::{Health, Options, Shared, State};
use crate::observe::http::{Reply, Routes};
use crate::os::linux::logind::LockStatus;

/// Several heartbeats, so that a busy machine is not taken for a stuck loop.
const STUCK_AFTER: Duration = Duration::from_secs(15);

pub fn new(
    options: &Options,
    state: Shared,
    logind: Receiver<LockStatus>,
    metrics: Metrics,
    registry: Registry,
) -> Routes {
    let node = options.node.clone();
    Arc::new(move |path| {
        let (state, logind) = (state.lock(), logind.borrow());
        let unless = |bad: bool, why: &str| Reply::probe(if bad { Err(why) } else { Ok(()) });
        Some(match path {
            "/healthz" => unless(state.turned.elapsed() > STUCK_AFTER, "the loop is stuck"),
            "/readyz" => {
                let fault = [&state.health.node, &state.health.pods]
                    .into_iter()
                    .flatten();
                let fault = fault.filter_map(|part| part.as_ref().err()).next();
                unless(
                    !state.health.ready,
                    fault.map_or("the caches are filling", String::as_str),
                )
            }
            "/lb" => unless(state.machine.is_out_of_service(), "draining"),
            "/status" => Reply::json(&status(&node, &state, &logind)),
            "/metrics" => {
                update_gauges(&metrics, &state, &logind);
                Reply::metrics(&registry)
            }
            _ => return None,
        })
    })
}

/// Each dependency that has been tried, with its fault if it has one.
fn dependencies<'a>(
    health: &'a Health,
    logind: &'a LockStatus,
) -> Vec<(&'static str, Option<&'a str>)> {
    let parts = [
        ("imds", &health.imds),
        ("instance", &health.instance),
        ("node", &health.node),
        ("pods", &health.pods),
        ("services", &health.services),
        ("config", &health.config),
        ("undo", &health.undo),
    ];
    let tried = parts
        .into_iter()
        .filter_map(|(name, part)| Some((name, part.as_ref()?.as_ref().err().map(String::as_str))));
    let logind = logind.tried.then_some(("logind", logind.error.as_deref()));
    tried.chain(logind).collect()
}

fn seconds_left(state: &State) -> Option<f64> {
    Some(
        state
            .machine
            .deadline()?
            .since(state.clock.now().mono)
            .as_secs_f64(),
    )
}

fn status(node: &str, state: &State, logind: &LockStatus) -> Value {
    let machine = &state.machine;
    let faults = dependencies(&state.health, logind).into_iter();
    let faults: serde_json::Map<_, _> = faults
        .filter_map(|(name, fault)| Some((name.to_owned(), fault?.into())))
        .collect();
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "node": node,
        "vm": state.health.vm_name,
        "nodeGroup": state.group,
        "state": match (machine.is_draining(), machine.deadline(), machine.is_out_of_service()) {
            (true, ..) => "draining",
            (_, Some(_), _) => "drained",
            (.., true) => "marked",
            _ => "idle",
        },
        "degraded": !faults.is_empty(),
        "faults": faults,
        "lockHeld": logind.held,
        "shutdownLimitSeconds": logind.limit.map(|limit| limit.as_secs_f64()),
        "tasks": tokio::runtime::Handle::current().metrics().num_alive_tasks(),
        "secondsLeft": seconds_left(state),
        "notice": machine.notice(),
        "lastDrain": state.last,
    })
}

fn update_gauges(metrics: &Metrics, state: &State, logind: &LockStatus) {
    for (name, fault) in dependencies(&state.health, logind) {
        let gauge = metrics.up.get_or_create(&[("dependency", name)]);
        gauge.set(fault.is_none().into());
    }
    metrics.lock_held.set(logind.held.into());
    (metrics.shutdown_limit).set(logind.limit.unwrap_or_default().as_secs_f64());
    metrics.draining.set(state.machine.is_draining().into());
    metrics.marked.set(state.machine.is_out_of_service().into());
    metrics.deadline.set(seconds_left(state).unwrap_or(0.0));
}
