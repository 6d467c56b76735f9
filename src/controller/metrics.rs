//! The controller's metrics. No label takes a value from outside.

use lastcall_core::controller::{Observation, PodStep, Status};
use lastcall_core::protocol::AckResult;
use lastcall_core::record::Record;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::fence::FenceMetrics;
use super::impact_metrics::ImpactMetrics;
use super::topology_monitor::Findings;
use super::turn_metrics::TurnMetrics;
use crate::cloud::azure::arm::Requests;
use crate::observe::webhooks::Webhooks;

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// Past 10 s, health probes would have done the job.
const ACK_BUCKETS: [f64; 10] = [0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 30.0];

pub struct Metrics {
    pub arm_requests: Requests,
    /// The part of `azure_problems` that the check of the identity finds.
    pub identity_problems: Gauge,
    pub findings: Findings,
    pub turns: TurnMetrics,
    pub fence: FenceMetrics,
    pub impact: ImpactMetrics,
    leader: Gauge,
    marked: Gauge,
    waiting: Gauge,
    held_pods: Gauge,
    releases: Family<Labels<1>, Counter>,
    azure_problems: Gauge,
    ack_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    acks: Family<Labels<1>, Counter>,
    notices: Family<Labels<2>, Counter>,
    vanished: Family<Labels<1>, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            arm_requests: Requests::default(),
            identity_problems: Gauge::default(),
            findings: Findings::default(),
            turns: TurnMetrics::default(),
            fence: FenceMetrics::default(),
            impact: ImpactMetrics::default(),
            leader: Gauge::default(),
            marked: Gauge::default(),
            waiting: Gauge::default(),
            held_pods: Gauge::default(),
            releases: Family::default(),
            azure_problems: Gauge::default(),
            ack_seconds: Family::new_with_constructor(|| Histogram::new(ACK_BUCKETS)),
            acks: Family::default(),
            notices: Family::default(),
            vanished: Family::default(),
        };
        // `increase` misses the first step of a series that appears with it.
        for result in [AckResult::Down, AckResult::Skipped, AckResult::Failed] {
            let labels = [("result", result.as_str())];
            drop(metrics.acks.get_or_create(&labels));
            drop(metrics.ack_seconds.get_or_create(&labels));
        }
        for step in PodStep::LABELS {
            drop(metrics.releases.get_or_create(&[("step", step)]));
        }
        for notice in ["true", "false"] {
            drop(metrics.vanished.get_or_create(&[("notice", notice)]));
        }
        for reason in [
            "spot-eviction",
            "terminate",
            "reboot",
            "redeploy",
            "freeze",
            "shutdown",
        ] {
            for outcome in ["clean", "unclean", "cancelled", "unknown"] {
                drop(
                    metrics
                        .notices
                        .get_or_create(&[("reason", reason), ("outcome", outcome)]),
                );
            }
        }
        metrics
    }
}

impl Metrics {
    pub fn registry(&self, webhooks: &Webhooks) -> Registry {
        let mut registry = Registry::with_prefix("lastcall_controller");
        for (name, help, gauge) in [
            ("leader", "1 while this replica leads", &self.leader),
            (
                "nodes_marked",
                "Nodes that should be out of their load balancers",
                &self.marked,
            ),
            (
                "nodes_waiting",
                "Marked nodes that have no ack yet",
                &self.waiting,
            ),
            (
                "azure_problems",
                "Bad credentials, missing rights and refused calls",
                &self.azure_problems,
            ),
        ] {
            registry.register(name, help, gauge.clone());
        }
        let help = "Time from seeing a mark to writing its first ack";
        registry.register("ack_seconds", help, self.ack_seconds.clone());
        registry.register("acks", "Acks written", self.acks.clone());
        let help = "Pods on draining nodes that should keep running for now";
        registry.register("pods_held", help, self.held_pods.clone());
        let help = "Pods released from their ReplicaSets, put back, removed, or refused a release";
        registry.register("releases", help, self.releases.clone());
        let help = "Requests to Azure Resource Manager";
        registry.register("arm_requests", help, self.arm_requests.clone());
        registry.register("notices", "Notices that have ended", self.notices.clone());
        let help = "Deleted Nodes, by whether they had a notice or the draining label";
        registry.register("nodes_vanished", help, self.vanished.clone());
        let help = "What `lastcall check` would report, by rule";
        registry.register("topology_findings", help, self.findings.clone());
        self.turns.register(&mut registry);
        self.fence.register(&mut registry);
        self.impact.register(&mut registry);
        webhooks.register(&mut registry);
        registry
    }

    pub fn set(&self, status: Status) {
        self.leader.set(status.leading.into());
        self.marked.set(status.marked as i64);
        self.waiting.set(status.waiting as i64);
        self.held_pods.set(status.held_pods as i64);
        self.azure_problems
            .set(status.refusals as i64 + self.identity_problems.get());
    }

    pub fn observe(&self, observation: &Observation) {
        match observation {
            Observation::Acked {
                result, latency, ..
            } => {
                let labels = [("result", result.as_str())];
                self.acks.get_or_create(&labels).inc();
                if let Some(latency) = latency {
                    self.ack_seconds
                        .get_or_create(&labels)
                        .observe(latency.as_secs_f64());
                }
            }
            Observation::Pod { step, .. } => {
                self.releases.get_or_create(&[("step", step.label())]).inc();
            }
            Observation::NodeDeleted { marked } => {
                let notice = if *marked { "true" } else { "false" };
                self.vanished.get_or_create(&[("notice", notice)]).inc();
            }
            _ => {}
        }
    }

    pub fn ended(&self, record: &Record) {
        // A rehearsal is no eviction, and should set off no alert.
        if record.source.is_synthetic() {
            return;
        }
        let labels = [
            ("reason", record.reason.as_str()),
            ("outcome", record.outcome_name()),
        ];
        self.notices.get_or_create(&labels).inc();
    }
}
