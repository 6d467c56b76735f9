//! What the controller's reconcilers and the load balancer's reconciler have in common.

mod observation;
mod ticket;
mod timing;

pub use observation::{NodeRef, Observation, PodRef, PodStep};
pub use ticket::Ticket;
pub(crate) use timing::{Backoff, wall_check};
