//! Asks the kernel whether this process may run a program or write to a directory. Both can block.

use std::io;
use std::path::Path;

use rustix::fs::{Access, access};

/// Looks for `program` as `execvp` would, and says why it could not be started.
pub fn can_run(program: &str) -> Result<(), String> {
    let executable = |path: &Path| match access(path, Access::EXEC_OK) {
        Ok(()) if path.is_file() => Ok(()),
        Ok(()) => Err("it is not a file".to_owned()),
        Err(error) => Err(io::Error::from(error).to_string()),
    };
    if program.contains('/') {
        return executable(Path::new(program));
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let mut candidates = std::env::split_paths(&path).map(|directory| directory.join(program));
    if candidates.any(|candidate| executable(&candidate).is_ok()) {
        Ok(())
    } else {
        Err("it is not on PATH".into())
    }
}

/// Says why no file could be created in `directory`.
pub fn can_write(directory: &Path) -> Result<(), String> {
    // The dot makes the check fail for a plain file too.
    access(directory.join("."), Access::WRITE_OK).map_err(|error| {
        let error = io::Error::from(error);
        format!("cannot write to {}: {error}", directory.display())
    })
}
