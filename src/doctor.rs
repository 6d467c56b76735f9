//! Checks whether a node is really protected, for `lastcall doctor` and the agent's self-check.
//!
//! `cluster`, `azure` and `os::survey` gather facts, and `judge` turns the facts into findings.

pub mod azure;
pub mod cluster;
mod facts;
mod finding;
mod judge;

pub use facts::{ClusterFacts, Facts, ImdsFacts, RequestedFacts};
pub use finding::{DoctorFinding, FindingKind, Severity};
pub use judge::{cluster_is_fine, judge, judge_requested};
