//! The API server: requests, watches, and the few fields of each object that decisions need.

mod client;
mod credentials;
pub mod events;
pub mod export_file;
mod feed;
pub mod installed_config;
mod list;
mod meta;
pub mod nodes;
pub mod pods;
mod redact;
pub mod related;
pub mod server_clock;
mod split;
pub mod topology;
pub mod watch;

pub use client::{ApiError, Kube};
use lastcall_core::text::segment;
pub use list::list;
pub use meta::Meta;
