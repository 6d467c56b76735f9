//! Every decision that lastcall makes. This crate does no I/O and reads no clock: time is an argument.
//!
//! It is internal, and may change in any release. The stable interface is the `lastcall` command.

pub mod action;
pub mod agent;
pub mod balancer;
pub mod conditions;
pub mod config;
pub mod controller;
pub mod decode;
mod drain;
pub mod duration;
pub mod fence;
pub mod fleet_status;
pub mod forecast;
pub mod history;
pub mod impact;
pub mod journal;
pub mod maintenance_window;
pub mod name;
pub mod pod;
pub mod pod_preferences;
pub mod protocol;
pub mod readiness;
pub mod reconciler;
pub mod record;
pub mod replace;
pub mod report;
pub mod selector;
pub mod task;
pub mod text;
pub mod time;
pub mod topology;
pub mod turns;
pub mod warning;
pub mod workloads;
pub mod yaml_error;
