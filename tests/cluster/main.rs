//! The cluster tier: the real binary against a real API server and a private bus.
//! Run it with `scripts/test cluster [FILTER]`.

mod agent;
mod aks;
mod check;
mod config_warnings;
mod controller;
mod doctor;
mod estate;
mod fence;
mod history;
mod huge_selectors;
mod install;
mod long_notices;
mod metrics;
mod previews;
mod rehearse;
mod replace;
mod restore;
mod stand_ins;
mod transport;
mod upgrade;
mod withdrawal;
