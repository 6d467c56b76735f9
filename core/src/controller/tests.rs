//! The controller against a simulated API server, ARM and clock.

mod properties;
mod scenarios;
mod servers;
mod world;
