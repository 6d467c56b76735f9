//! Measures what one notice cost: each Service's time with no ready endpoint, and each workload's
//! time until it is whole again.
//!
//! A [`Measurement`] reads nothing itself. Its owner keeps the queries that it asks for open, and has
//! it sample the cluster after each change.

mod darkness;
mod measurement;
mod recovery;
mod scene;

pub use measurement::Measurement;
pub use scene::{Doom, Scene};
