//! Azure's services: instance metadata, and Resource Manager.

pub mod arm;
pub mod events;
pub mod imds;
