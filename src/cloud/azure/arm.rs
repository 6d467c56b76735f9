//! Azure Resource Manager (ARM): the backend pools of load balancers, the state of VMs, and the tokens to reach them.

mod actions;
mod client;
mod cloud;
pub mod error_reply;
mod http;
mod identity;
mod instance_view;
mod json;
mod load_balancers;
mod nics;
pub mod permissions;
pub mod reply;
mod virtual_machines;

pub use client::Requests;
pub use cloud::{Access, Cloud};
pub use load_balancers::Arm;
pub use virtual_machines::{Compute, VmAddress};
