//! Azure's load balancers, as the decisions see them.

mod fault;
pub mod ids;
mod pool;

pub use fault::{Fault, Kind};
pub use ids::{BalancerId, Group, Owner, Scope, vm_id};
pub use pool::{AdminState, Entry, Pool, Provisioning};
