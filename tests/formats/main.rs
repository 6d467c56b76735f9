//! Everything that comes from outside as text: saved files of each release, damaged ones, and ones
//! past the limits.

#[path = "../fuzz/checks.rs"]
mod checks;
mod damaged;
mod history;
mod limits;
mod saved;
#[path = "../../core/tests/support/seeds.rs"]
mod seeds;

use std::path::{Path, PathBuf};

/// The files under tests/fixtures/`kind`, of every release.
fn fixtures(kind: &str) -> Vec<(PathBuf, Vec<u8>)> {
    fn below(path: PathBuf) -> Vec<PathBuf> {
        match path.read_dir() {
            Ok(entries) => entries.flat_map(|e| below(e.unwrap().path())).collect(),
            Err(_) => vec![path],
        }
    }
    let mut paths = below(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/fixtures")
            .join(kind),
    );
    paths.sort();
    assert!(!paths.is_empty());
    let read = |path: PathBuf| (path.clone(), std::fs::read(path).unwrap());
    paths.into_iter().map(read).collect()
}
