//! The metrics on who was hurt. They have no label from outside, so the names are in the history.

use lastcall_core::record::Record;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// The first bucket holds the Services that never went dark.
const DARK_BUCKETS: [f64; 8] = [0.0, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 300.0];
const RECOVERY_BUCKETS: [f64; 7] = [5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0];

pub struct ImpactMetrics {
    dark_seconds: Histogram,
    recovery_seconds: Histogram,
}

impl Default for ImpactMetrics {
    fn default() -> Self {
        Self {
            dark_seconds: Histogram::new(DARK_BUCKETS),
            recovery_seconds: Histogram::new(RECOVERY_BUCKETS),
        }
    }
}

impl ImpactMetrics {
    pub fn register(&self, registry: &mut Registry) {
        let help = "Time with no ready endpoint, for each Service that a notice affected";
        registry.register("service_dark_seconds", help, self.dark_seconds.clone());
        let help = "Time from a notice until an affected workload was whole again";
        registry.register(
            "workload_recovery_seconds",
            help,
            self.recovery_seconds.clone(),
        );
    }

    pub fn observe(&self, record: &Record) {
        // A rehearsal is no eviction, and should set off no alert.
        let Some(impact) = record
            .impact
            .as_ref()
            .filter(|_| !record.source.is_synthetic())
        else {
            return;
        };
        for service in &impact.services {
            self.dark_seconds.observe(service.dark_ms as f64 / 1000.0);
        }
        for ms in impact.workloads.iter().filter_map(|it| it.whole_ms) {
            self.recovery_seconds.observe(ms as f64 / 1000.0);
        }
    }
}
