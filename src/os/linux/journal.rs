//! Detects whether systemd's journal reads this process's logs.

/// Whether standard error is the journal. A child whose output goes elsewhere still inherits
/// `JOURNAL_STREAM`, so the variable is compared with the stream's own device and inode.
pub fn reads_stderr() -> bool {
    let Ok(stream) = rustix::fs::fstat(std::io::stderr()) else {
        return false;
    };
    std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stream.st_dev, stream.st_ino))
}
