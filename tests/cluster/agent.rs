//! The agent against a real API server, a private bus and the stand-in IMDS.

mod api_faults;
mod approval;
mod budgets;
mod commands;
mod host;
mod identities;
mod interference;
mod lock;
mod mark;
mod notices;
mod phases;
mod plain;
mod pods;
mod process;
mod record;
mod resume;
mod rig;
mod serving;
mod settings;
mod simulation;
mod soak;
mod standalone;
mod state_file;
