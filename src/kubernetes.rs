//! The API server: requests, watches, and the few fields of each object that decisions need.

mod client;
mod credentials;
pub mod endpoint_slices;
pub mod events;
pub mod eviction;
pub mod export_file;
pub mod fence;
pub mod history;
pub mod installed_config;
mod jobs;
mod list;
mod managed_fields;
mod meta;
pub mod node_conditions;
pub mod node_leases;
pub mod nodes;
mod page;
pub mod pdbs;
pub mod pods;
mod quantity;
pub mod quotas;
pub mod readiness;
mod redact;
pub mod released_pods;
mod scheduling;
pub mod server_clock;
pub mod services;
pub mod survey;
pub mod topology;
pub mod volumes;
pub mod watch;
pub mod workloads;

pub use client::{ApiError, Kube};
use lastcall_core::text::segment;
pub use list::list;
pub use meta::Meta;
