//! Notices changes to the config file, for the agent and the controller.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lastcall_core::config::{Config, ConfigError};
use tokio::sync::Notify;

use crate::files::load_config;
use crate::os::linux::file_stamp::FileStamp;

/// The file is polled, since a ConfigMap changes by a swap of links that is awkward to watch.
const EVERY: Duration = Duration::from_secs(3);
/// A half-written file can be valid, even when empty. So a file has to keep still for this long.
const SETTLE: Duration = Duration::from_millis(250);

/// One state of the file.
#[derive(Clone, Copy, PartialEq)]
enum Version {
    Missing,
    Present(FileStamp),
}

impl Version {
    fn of(path: &Path) -> Self {
        FileStamp::of(path).map_or(Self::Missing, Self::Present)
    }
}

/// Calls `changed` with each new version of the file, and when `reread` is notified.
///
/// A pipe, as from `--config <(…)`, can be read only once, so for one this returns at once.
pub async fn follow(
    path: PathBuf,
    reread: Arc<Notify>,
    mut changed: impl FnMut(Result<Config, ConfigError>),
) {
    if !path.is_file() {
        return;
    }
    let mut seen = None;
    loop {
        if tokio::time::timeout(EVERY, reread.notified()).await.is_ok() {
            seen = None;
        }
        let path = path.clone();
        let check = move || {
            let version = Version::of(&path);
            if seen == Some(version) {
                return None;
            }
            let loaded = load_config(Some(&path));
            std::thread::sleep(SETTLE);
            (Version::of(&path) == version).then_some((version, loaded))
        };
        if let Ok(Some((version, loaded))) = tokio::task::spawn_blocking(check).await {
            seen = Some(version);
            changed(loaded);
        }
    }
}
