//! Files that only the agent's own user may read or write. Every call here can block.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

const OWNER_ONLY: u32 = 0o600;
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// Creates an empty file in place of whatever is at `path`, which may have had a wider mode.
pub fn create(path: &Path) -> io::Result<File> {
    let _ = fs::remove_file(path);
    let mut options = OpenOptions::new();
    options.write(true).create_new(true).mode(OWNER_ONLY);
    options.open(path)
}

/// Opens a file that serves only as a lock. On a read-only disk the file must already exist.
pub fn open_lock(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(OWNER_ONLY);
    options.open(path).or_else(|_| File::open(path))
}

/// Opens a file for reading, unless another user could have written it.
pub fn open_trusted(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let is_own = metadata.uid() == rustix::process::geteuid().as_raw();
    if !is_own || metadata.mode() & WRITABLE_BY_OTHERS != 0 {
        return Err(io::Error::other("another user could have written it"));
    }
    Ok(file)
}
