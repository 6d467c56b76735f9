//! Notices changes to the config file, for the agent and the controller.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lastcall_core::config::Config;
use tokio::sync::Notify;

use crate::files::{load_config, load_valid_part};
use crate::os::FileStamp;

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

/// Calls `changed` with each new version of the file, and when `reread` is notified. It gets the config
/// to use, unless the last one stays, and what is wrong with the file.
///
/// A process that `is_partial` has never had a good config, so it takes the valid part of a bad one.
///
/// A pipe, as from `--config <(…)`, can be read only once, so for one this returns at once.
pub async fn follow(
    path: PathBuf,
    reread: Arc<Notify>,
    mut is_partial: bool,
    mut changed: impl FnMut(Option<Config>, Option<String>),
) {
    if path.exists() && !path.is_file() {
        return;
    }
    if is_partial {
        reread.notify_one();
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
            let loaded = match load_config(Some(&path)) {
                Ok(config) => (Some(config), None),
                Err(_) if is_partial => {
                    let (config, error) = load_valid_part(&path);
                    (Some(config), error.map(|error| error.to_string()))
                }
                Err(error) => (None, Some(format!("{error}; the last good settings stay"))),
            };
            std::thread::sleep(SETTLE);
            (Version::of(&path) == version).then_some((version, loaded))
        };
        if let Ok(Some((version, (config, error)))) = tokio::task::spawn_blocking(check).await {
            seen = Some(version);
            is_partial &= error.is_some();
            changed(config, error);
        }
    }
}
