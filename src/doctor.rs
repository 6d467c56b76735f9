//! Whether a node is really protected. `host` and `cluster` gather facts, and `judge` weighs them.

pub mod cluster;
mod facts;
mod finding;
pub mod host;
mod judge;

pub use facts::*;
pub use finding::{Finding, Kind, Severity};
pub use judge::{is_fine, judge};
