//! The controller: takes marked nodes out of their load balancers, acks, and keeps the record.

mod advice;
mod azure;
mod driver;
mod feeds;
mod lease;
mod metrics;
mod notes;
mod release;
mod run;
mod services;
pub mod solo;

pub use release::release_all;
pub use run::{Options, run};
