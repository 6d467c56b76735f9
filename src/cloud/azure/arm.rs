//! Azure Resource Manager (ARM): the backend pools of load balancers, and the tokens to reach them.

mod actions;
mod client;
mod cloud;
pub mod error_reply;
mod http;
mod identity;
mod json;
mod load_balancers;
mod nics;
pub mod permissions;
pub mod reply;

pub use client::Requests;
pub use cloud::Cloud;
pub use load_balancers::Arm;
