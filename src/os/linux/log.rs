//! Where log lines go: to standard error, which systemd's journal may be reading.

use std::io::Write;

pub fn output() -> Box<dyn Write + Send> {
    Box::new(std::io::stderr())
}

/// Whether standard error is the journal. A child whose output goes elsewhere still inherits
/// `JOURNAL_STREAM`, so the variable is compared with the stream's own device and inode.
pub fn is_system_log() -> bool {
    let Ok(stream) = rustix::fs::fstat(std::io::stderr()) else {
        return false;
    };
    std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stream.st_dev, stream.st_ino))
}
