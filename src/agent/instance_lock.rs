//! Keeps a second standalone agent off a state directory, since both would run every command.
//!
//! The kernel drops the lock when the agent dies, and no command inherits it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use crate::blocking;
use crate::os::private_file;

const NAME: &str = "agent.lock";
/// An agent that has just been killed needs a moment to die, so the lock is tried for 2 s.
const TRIES: u32 = 40;
const PAUSE: Duration = Duration::from_millis(50);

/// Returns the file that holds the lock. A disk that cannot give one does not stop the agent.
pub async fn acquire(directory: &Path) -> anyhow::Result<Option<File>> {
    let owned = directory.to_owned();
    let result = blocking::with_timeout(move || lock(&owned)).await;
    let timed_out = || Err(TryLockError::Error(io::ErrorKind::TimedOut.into()));
    let directory = directory.display();
    match result.unwrap_or_else(timed_out) {
        Ok(file) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => anyhow::bail!(
            "another agent is already running on the state directory {directory}, and two would \
             run every command twice; stop it first (`systemctl stop lastcall`), or pass \
             --dry-run, --simulate-preemption or another --state-directory"
        ),
        Err(TryLockError::Error(error)) => {
            tracing::warn!("cannot lock {directory}, so a second agent would go unseen: {error}");
            Ok(None)
        }
    }
}

fn lock(directory: &Path) -> Result<File, TryLockError> {
    let _ = fs::create_dir_all(directory);
    let file = private_file::open_lock(&directory.join(NAME)).map_err(TryLockError::Error)?;
    for _ in 0..TRIES {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
            result => return result.map(|()| file),
        }
    }
    Err(TryLockError::WouldBlock)
}
