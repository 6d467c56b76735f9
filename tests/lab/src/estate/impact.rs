//! What a workload's users lost, worked out from the watcher's record and the kubelets'.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Machine;
use super::watcher::{Change, is_serving, is_terminating};

#[derive(Clone, Debug, PartialEq)]
pub struct Impact {
    /// How long the Service had no ready endpoint on a machine with power. Zero without a Service.
    pub dark: Duration,
    /// From when on the workload has had as many Ready pods as at first, all off the doomed nodes.
    pub whole_after: Option<Duration>,
    /// The most pods at one time that had not been told to stop, pending ones included.
    pub most_copies: usize,
    /// The fewest Ready pods at one time.
    pub fewest_ready: usize,
    /// Pods that exited by themselves after SIGTERM.
    pub clean: usize,
    /// Pods whose grace period ran out, or whose machine lost power under them.
    pub killed: usize,
}

impl Impact {
    pub(super) fn of(
        pods: &[Change],
        slices: &[Change],
        machines: &[Arc<Machine>],
        since: Instant,
    ) -> Self {
        let on = |node: &Value| machines.iter().find(|machine| *node == machine.name);
        let has_power = |node: &Value, at: Instant| {
            let outages = on(node)
                .map(|machine| machine.outages())
                .unwrap_or_default();
            !(outages.iter()).any(|(off, on)| *off <= at && on.is_none_or(|on| at < on))
        };

        let is_dark = |step: &&Step| {
            let mut ready = step.objects.iter().flat_map(|slice| ready_nodes(slice));
            !slices.is_empty() && !ready.any(|node| has_power(node, step.from))
        };
        let slice_steps = steps(slices, machines, since);
        let dark_steps = slice_steps.iter().filter(is_dark);

        let pod_steps = steps(pods, machines, since);
        let ready = |step: &Step, with_doomed: bool| {
            let counts = |pod: &&&Value| {
                let node = &pod["spec"]["nodeName"];
                let is_doomed = on(node).is_some_and(|machine| machine.is_doomed());
                is_serving(pod) && has_power(node, step.from) && (with_doomed || !is_doomed)
            };
            step.objects.iter().filter(counts).count()
        };
        let at_first = ready(&pod_steps[0], true);
        let whole = (pod_steps.iter().rev()).take_while(|step| ready(step, false) >= at_first);
        let copies = |step: &Step| step.objects.iter().filter(|pod| is_copy(pod)).count();

        let (clean, killed) = count_exits(pods, machines, since);
        Self {
            dark: dark_steps.map(|step| step.until - step.from).sum(),
            whole_after: whole.last().map(|step| step.from - since),
            most_copies: pod_steps.iter().map(copies).max().unwrap(),
            fewest_ready: pod_steps
                .iter()
                .map(|step| ready(step, true))
                .min()
                .unwrap(),
            clean,
            killed,
        }
    }
}

/// A time in which neither the objects nor any machine's power changed.
struct Step<'a> {
    from: Instant,
    until: Instant,
    objects: Vec<&'a Value>,
}

/// Splits the time from `since` until now into at least one step.
fn steps<'a>(changes: &'a [Change], machines: &[Arc<Machine>], since: Instant) -> Vec<Step<'a>> {
    let outages = machines.iter().flat_map(|machine| machine.outages());
    let mut moments: Vec<_> = outages
        .flat_map(|(off, on)| [Some(off), on])
        .flatten()
        .collect();
    moments.extend(changes.iter().map(|change| change.at));
    moments.retain(|at| *at > since);
    moments.extend([since, Instant::now()]);
    moments.sort();
    let step = |pair: &[Instant]| Step {
        from: pair[0],
        until: pair[1],
        objects: Change::replay(&changes[..changes.partition_point(|c| c.at <= pair[0])]),
    };
    moments.windows(2).map(step).collect()
}

fn is_copy(pod: &Value) -> bool {
    let phase = &pod["status"]["phase"];
    !is_terminating(pod) && (phase == "Pending" || phase == "Running")
}

/// The node of each ready endpoint.
pub(super) fn ready_nodes(slice: &Value) -> impl Iterator<Item = &Value> {
    let endpoints = slice["endpoints"].as_array().into_iter().flatten();
    let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
    ready.map(|endpoint| &endpoint["nodeName"])
}

/// The clean exits, and the kills.
fn count_exits(pods: &[Change], machines: &[Arc<Machine>], since: Instant) -> (usize, usize) {
    let (mut clean, mut killed) = (0, 0);
    for machine in machines {
        let mut ended = machine.stops();
        ended.retain(|stop| {
            stop.ended.is_some_and(|at| at >= since) && pods.iter().any(|c| c.uid() == stop.uid)
        });
        let mut lost = Vec::new();
        for (off, _) in machine
            .outages()
            .into_iter()
            .filter(|(off, _)| *off >= since)
        {
            let before = Change::replay(&pods[..pods.partition_point(|c| c.at <= off)]);
            let running = before.into_iter().filter(|pod| {
                pod["spec"]["nodeName"] == machine.name && pod["status"]["phase"] == "Running"
            });
            let has_exited = |uid: &&Value| {
                (ended.iter()).any(|stop| **uid == stop.uid && stop.ended <= Some(off))
            };
            let uids = running.map(|pod| &pod["metadata"]["uid"]);
            lost.extend(uids.filter(|uid| !has_exited(uid)));
        }
        // A kubelet that boots again reports an end for the pods that the outage killed.
        ended.retain(|stop| !lost.iter().any(|uid| **uid == stop.uid));
        let exited = ended
            .iter()
            .filter(|stop| stop.exit_code == Some(0))
            .count();
        clean += exited;
        killed += lost.len() + ended.len() - exited;
    }
    (clean, killed)
}
