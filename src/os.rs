//! The operating system: shutdowns, services, processes and clocks.

pub mod linux;
