//! Reads and writes `state.json` on another thread, with a limit on each wait.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

use super::format::MAX_BYTES;

pub const NAME: &str = "state.json";
const DISK_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs one job at a time, so that a disk that hangs costs one thread and no old write lands late.
#[derive(Default)]
pub struct Disk(Arc<Mutex<()>>);

impl Disk {
    pub fn is_busy(&self) -> bool {
        self.0.try_lock().is_err()
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let silent = || "the disk does not answer".to_owned();
        let turn = self.0.clone().try_lock_owned().map_err(|_| silent())?;
        let job = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        match timeout(DISK_TIMEOUT, job).await {
            Ok(Ok(result)) => result.map_err(|error| error.to_string()),
            _ => Err(silent()),
        }
    }
}

/// Keeps a simulation and the service from writing at once. A holder that hangs is not waited for.
pub fn lock(directory: &Path) -> Option<File> {
    let file = File::open(directory).ok()?;
    for _ in 0..50 {
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            _ => break,
        }
    }
    Some(file)
}

/// Reads one byte past the limit at most, which is enough for the parser to refuse the file.
pub fn read(directory: &Path) -> io::Result<Option<Vec<u8>>> {
    let file = match File::open(directory.join(NAME)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// A reader sees the old file or the new one, never a part of either.
pub fn write(directory: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let draft = directory.join(NAME).with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, directory.join(NAME))?;
    File::open(directory)?.sync_all()
}
