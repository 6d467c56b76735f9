//! The inside of the `lastcall` binary.
//!
//! This library is internal: it exists so that the project's tests can reach the code, and it may
//! change in any release. The stable interface is the command line, the config file, the HTTP
//! routes, the metrics and the keys on the Node.

pub mod agent;
pub mod balancer;
pub mod blocking;
pub mod cli;
pub mod cloud;
pub mod config_reload;
pub mod controller;
pub mod doctor;
pub mod files;
pub mod kubernetes;
pub mod observe;
pub mod os;
