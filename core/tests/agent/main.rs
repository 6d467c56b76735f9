//! The agent's decisions, one machine at a time, on a simulated clock.

mod bench;
mod case;
mod changed_events;
mod faults;
mod holds;
mod lock;
mod loops;
mod notices;
mod properties;
#[path = "../support/seeds.rs"]
mod seeds;
mod timing;
mod turns;
mod undo;
mod way_back;
mod withdrawal;
