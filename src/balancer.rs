//! Carries out the load balancer's decisions, for the controller and for a plain VM's agent.

pub mod arm_calls;
pub mod driver;
pub mod log;
mod restore_all;
pub mod standalone;

pub use restore_all::restore_all;
