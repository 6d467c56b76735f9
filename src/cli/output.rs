//! Standard output, and whether a command's report really got there.
//!
//! A failed write does not end the command, since a rehearsal or a simulation still has a Node to
//! restore. It becomes the exit status instead.

use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use anyhow::bail;

static FIRST_FAILURE: OnceLock<io::Error> = OnceLock::new();

/// Writes to standard output. Unlike `print!`, it never panics.
pub fn print(text: &str) {
    let mut out = io::stdout().lock();
    if let Err(error) = out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        FIRST_FAILURE.get_or_init(|| error);
    }
}

pub fn is_open() -> bool {
    FIRST_FAILURE.get().is_none()
}

/// Fails if some output was lost. A reader that has had enough, as `head` does, has lost nothing.
pub fn check_written() -> anyhow::Result<()> {
    match FIRST_FAILURE.get() {
        Some(error) if error.kind() != ErrorKind::BrokenPipe => {
            bail!("cannot write to standard output: {error}; make room, or send it elsewhere")
        }
        _ => Ok(()),
    }
}
