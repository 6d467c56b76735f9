//! The clouds: their metadata services and their APIs.

pub mod azure;
