//! The controller against a simulated API server, ARM and clock.

mod last_backend;
mod passing_errors;
mod properties;
mod scenarios;
mod servers;
mod world;
