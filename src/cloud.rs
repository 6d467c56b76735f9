//! The clouds: their metadata services and their APIs.

pub mod aws;
pub mod azure;
pub mod feed;
pub mod gce;
mod json;
pub mod metadata;
mod source;
mod which;

pub use self::source::{Cursor, Source};
pub use self::which::Cloud;
