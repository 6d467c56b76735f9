//! Azure Resource Manager: the backend pools of load balancers, and the tokens to reach them.

mod client;
mod cloud;
pub mod fault;
mod identity;
mod nics;
pub mod permissions;
pub mod reply;

pub use client::{Arm, Requests};
pub use cloud::Cloud;
use lastcall_core::balancer::{
    AdminState, ArmError, ArmErrorKind, BalancerId, Group, Owner, Pool, Scope, ids,
};
