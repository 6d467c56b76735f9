//! Reads files and variables as people and their tools leave them.

use std::io::{self, Read};
use std::path::Path;

use lastcall_core::config::{Config, ConfigError, MAX_FILE_BYTES};

/// The value of an environment variable. An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The name of a file, for messages. A CI job may pass a file's contents where its name belongs, as
/// in `KUBECONFIG=$SECRET`, and those are not shown.
pub fn display_name(path: &Path) -> String {
    const LONGEST_NAME: usize = 255;
    let name = path.display().to_string();
    let is_contents = name.contains(['\n', '{']) || name.len() > LONGEST_NAME;
    if is_contents && !path.exists() {
        return "(what looks like a file's contents, not its name)".into();
    }
    name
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

/// All bytes of `source`, or `None` if there are more than `limit`.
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
    Config::parse(&config_bytes(path)?, &display_name(path))
}

/// Reads the config out of a Helm values file.
pub fn load_values(path: &Path) -> Result<Config, ConfigError> {
    Config::parse_values(&config_bytes(path)?, &display_name(path))
}

/// Reads as much of the config file as is valid, and says what is wrong with the rest.
pub fn load_valid_part(path: &Path) -> (Config, Option<ConfigError>) {
    match config_bytes(path) {
        Ok(bytes) => Config::parse_valid_part(&bytes, &display_name(path)),
        Err(error) => Config::instead_of(error),
    }
}

fn config_bytes(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let file = display_name(path);
    match read_file(path, MAX_FILE_BYTES) {
        Ok(Some(bytes)) => Ok(bytes),
        Ok(None) => Err(ConfigError::too_large(file)),
        Err(error) => Err(ConfigError::unreadable(file, &error)),
    }
}

/// Logs the config's warnings once each, however often the config is read again.
#[derive(Default)]
pub struct WarningLog {
    logged: Vec<String>,
}

impl WarningLog {
    /// Logs those of `warnings` that the previous call did not have.
    pub fn log_new(&mut self, warnings: &[String]) {
        for warning in warnings.iter().filter(|line| !self.logged.contains(line)) {
            tracing::warn!("in the config, {warning}");
        }
        self.logged = warnings.to_vec();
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
