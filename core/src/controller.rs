//! Every decision of the controller.

pub mod election;
pub mod machine;
