//! Turns what the fencer observes into log lines, Events and metrics.

use lastcall_core::fence::{Observation, Status};
use lastcall_core::protocol::{Fence, VmEnd};
use lastcall_core::reconciler::NodeRef;
use lastcall_core::text::printable;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde_json::json;

use super::Context;
use crate::kubernetes::events::{Event, Subject};

#[derive(Clone, Default)]
pub struct FenceMetrics {
    pub(super) problems: Gauge,
    fenced: Gauge,
    unknown_vms: Gauge,
    fences: Family<[(&'static str, &'static str); 1], Counter>,
}

impl FenceMetrics {
    pub fn register(&self, registry: &mut Registry) {
        // `increase` misses the first step of a series that appears with it.
        for state in [VmEnd::Stopped, VmEnd::Deallocated, VmEnd::Deleted] {
            drop(self.fences.get_or_create(&[("state", state.into())]));
        }
        let help = "Fences begun, by what had become of the VM";
        registry.register("fences", help, self.fences.clone());
        let help = "Nodes that have a fence of lastcall's";
        registry.register("nodes_fenced", help, self.fenced.clone());
        let help = "Ready nodes that could not be fenced, as their VMs are not on record";
        registry.register("nodes_unfenceable", help, self.unknown_vms.clone());
        let help = "Missing rights that would stop a fence";
        registry.register("fence_problems", help, self.problems.clone());
    }

    pub(super) fn set(&self, status: Status) {
        self.fenced.set(status.fenced as i64);
        self.unknown_vms.set(status.unknown_vms as i64);
    }

    pub(super) fn clear(&self) {
        self.set(Status::default());
        self.problems.set(0);
    }
}

pub fn report(context: &Context, node: NodeRef, observation: Observation) {
    let name = &node.name;
    let (reason, message) = match observation {
        Observation::NotFenced(why) => {
            return tracing::info!(node = name, "silent, and not fenced: {}", printable(&why));
        }
        Observation::Problem(problem) => {
            tracing::warn!(node = name, "{}", printable(&problem));
            ("FenceProblem", problem)
        }
        Observation::Fenced(fence) => {
            let labels = [("state", fence.state.into())];
            context.metrics.fences.get_or_create(&labels).inc();
            let message = format!(
                "The VM is {}, and was last heard from at {:.0}. Removing its pods",
                fence.state, fence.went
            );
            tracing::info!(node = name, fence = %json!(fence), "fenced: {message}");
            ("Fenced", message)
        }
        Observation::Ended(fence) => {
            let message = summary(&fence);
            tracing::info!(node = name, fence = %json!(fence), "the fence's record: {message}");
            ("FenceCompleted", message)
        }
        Observation::Lifted => {
            tracing::info!(node = name, "the fence is lifted");
            ("FenceLifted", "The node is Ready on a new boot".into())
        }
    };
    context.events.record(Event {
        about: Subject::Node {
            name: node.name,
            uid: node.uid,
        },
        warning: matches!(reason, "Fenced" | "FenceProblem"),
        reason,
        message,
    });
}

fn summary(fence: &Fence) -> String {
    let back = || fence.pods.iter().filter_map(|pod| pod.back);
    let counts = format!(
        "Pods removed: {}. Seen Ready elsewhere: {}",
        fence.pods.len(),
        back().count()
    );
    match back().max() {
        Some(last) => format!("{counts}, the last at {last:.0}"),
        None => counts,
    }
}
