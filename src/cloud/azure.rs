//! Azure's services: instance metadata, and Resource Manager.

pub mod arm;
pub mod imds;
