//! Tests of the config, and the helpers that they share.

mod errors;
mod layers;
mod reference;
mod released;
mod spellings;
mod warnings;

use std::path::Path;
use std::time::Duration;

use super::*;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[track_caller]
fn parse(text: &str) -> Config {
    Config::parse(text.as_bytes(), "c.yaml").unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn read(path: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

fn every_key() -> String {
    read("tests/fixtures/config/0.1/every-key.yaml")
}

/// Resolves `config` for labels and tags that are written as `name=value`.
fn resolve(config: &Config, labels: &[&str], tags: &[&str]) -> Resolved {
    let pair = |text: &&str| text.split_once('=').map(|(a, b)| (a.into(), b.into()));
    let tags: Vec<_> = tags.iter().filter_map(pair).collect();
    config.resolve(&labels.iter().filter_map(pair).collect(), &tags)
}
