//! Reads files and variables as people and their tools leave them.

use std::io::{self, Read};
use std::path::Path;

use lastcall_core::config::{Config, ConfigError, MAX_FILE_BYTES};

/// An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The file's bytes, or `None` if there are more than `limit`.
pub fn read_file(path: &Path, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let file = std::fs::File::open(path)?;
    if file.metadata()?.len() > limit as u64 {
        return Ok(None);
    }
    // A pipe or a device has no length, so the read needs its own bound.
    read(file, limit)
}

pub fn read(source: impl Read, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= limit).then_some(bytes))
}

/// Reads the config file. Without a path, it gives the defaults.
pub fn load_config(path: Option<&Path>) -> Result<Config, ConfigError> {
    let Some(path) = path else {
        return Ok(Config::default());
    };
    let file = path.display().to_string();
    match read_file(path, MAX_FILE_BYTES) {
        Ok(Some(bytes)) => Config::parse(&bytes, &file),
        Ok(None) => Err(ConfigError::too_large(file)),
        Err(error) => Err(ConfigError::unreadable(file, &error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_source_stops_at_the_limit() {
        assert_eq!(read(io::repeat(b'a'), 8).unwrap(), None);
        assert_eq!(read(&b"12345678"[..], 8).unwrap().unwrap().len(), 8);
        let endless = load_config(Some(Path::new("/dev/zero"))).unwrap_err();
        assert!(endless.to_string().contains("at most 256 KiB"));
    }
}
