//! The controller: takes marked nodes out of their load balancers, acks, and keeps the record.

mod condition_writer;
mod executor;
mod fence;
mod history_writer;
mod impact_metrics;
mod lease;
mod local_services;
mod metrics;
mod node_events;
mod node_patch;
mod preemption_events;
mod run;
mod topology_cache;
mod topology_monitor;
mod turn_metrics;
mod watches;
mod workload_calls;

pub use run::{Options, run};
