//! Azure's services: instance metadata, and Resource Manager.

pub mod arm;
pub mod event_version;
pub mod events;
pub mod imds;
