//! The agent's decisions, one machine at a time, on a simulated clock.

mod bench;
mod case;
mod lock;
mod notices;
mod properties;
#[path = "../support/seeds.rs"]
mod seeds;
mod timing;
mod way_back;
