//! Every decision that lastcall makes. This crate does no I/O and reads no clock: time is an argument.
//!
//! It is internal, and may change in any release. The stable interface is the `lastcall` command.

pub mod balancer;
pub mod config;
pub mod controller;
pub mod decode;
pub mod drain;
pub mod protocol;
pub mod record;
pub mod selector;
pub mod text;
pub mod topology;
