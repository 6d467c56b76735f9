//! The names and the sizes of the history's ConfigMaps.

pub const SHARDS: usize = 16;
/// Every write stores a whole ConfigMap again, so they are kept well below their limit of 1 MiB.
pub const SHARD_BYTES: usize = 256 * 1024;
pub const RECORD_BYTES: usize = 16 * 1024;
/// The value of the ConfigMaps' component label.
pub const COMPONENT: &str = "history";
pub const NAME_PREFIX: &str = "lastcall-history-";

pub fn shard_name(shard: usize) -> String {
    format!("{NAME_PREFIX}{shard}")
}
