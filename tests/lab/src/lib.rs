//! lastcall's test lab: real Kubernetes, a real VM, and stand-ins for Azure.
//!
//! It shares no code with the product, so that a mistake there is not repeated here. Its helpers
//! panic with the reason when a step fails or outlasts its bound. See `docs/lab.md`.

pub mod api;
pub mod arm;
pub mod client;
pub mod cloud;
pub mod cloud_provider;
pub mod cluster;
pub mod estate;
pub mod etcd;
pub mod haproxy;
pub mod http;
pub mod imds;
pub mod kubelet;
pub mod lastcall;
pub mod logind;
pub mod marks;
pub mod net;
pub mod node;
pub mod objects;
pub mod pki;
pub mod process;
pub mod proxy;
pub mod relay;
pub mod stage;
pub mod survivor;
pub mod task;
pub mod traffic;
pub mod vm;
pub mod vm_loss;
pub mod wait;
pub mod workload;

pub use api::Api;
pub use arm::Arm;
pub use cluster::{Cluster, Controllers};
pub use estate::Estate;
pub use imds::Imds;
pub use lastcall::Lastcall;
pub use logind::Logind;
pub use node::TestNode;
pub use process::{Process, Signal};
pub use proxy::ApiProxy;
pub use relay::Relay;
pub use vm::Vm;
pub use wait::{eventually, millis, secs, stays, until};

/// The root of the checkout.
pub fn repository() -> &'static std::path::Path {
    std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}
