//! The records of past notices, which are kept in a fixed set of ConfigMaps.
//!
//! Each record is one key, and its value is the record's JSON. That is a released format. The set is
//! fixed so that the chart can grant the controller those objects by name, and no other.

mod entry;
mod index;
mod layout;
mod summary;
mod trim;

pub use entry::{Entry, read_all};
pub use index::{Index, Patch, Stored};
pub use layout::{COMPONENT, NAME_PREFIX, RECORD_BYTES, SHARD_BYTES, SHARDS, shard_name};
pub use summary::{Group, Summary};
