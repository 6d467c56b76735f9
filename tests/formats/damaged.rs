//! The fuzz targets' checks, on seeded damage to real documents.

use fastrand::Rng;

use crate::seeds::{chosen, for_each};
use crate::{checks, fixtures};

/// Values at the edge of some type, to put in place of a sound one.
const VALUES: [&str; 16] = [
    "0",
    "-1",
    "1e400",
    "9223372036854775808",
    "18446744073709551615",
    "null",
    "true",
    "[]",
    "{}",
    "\"\"",
    "\"é\\u0000\"",
    "\"9999-12-30T22:00:00Z\"",
    "\"-009999-01-02T02:00:00Z\"",
    "\"Thu, 30 Dec 9999 21:00:00 GMT\"",
    "99999999999h",
    "&a [*a]",
];

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..=bytes.len());
    let span = at..(at + rng.usize(..40)).min(bytes.len());
    match rng.u8(..8) {
        0 => drop(bytes.drain(span)),
        1 => drop(bytes.splice(at..at, bytes[span].to_vec())),
        2 => bytes.insert(at, rng.u8(..)),
        // Replacing a whole value keeps the syntax, and so reaches the code behind the parser.
        _ => {
            let find = |from: usize, any: &[u8]| {
                let found = bytes[from..].iter().position(|byte| any.contains(byte));
                found.map(|offset| from + offset)
            };
            if let Some(key) = find(at, b":=") {
                let end = find(key + 1, b",}\n").unwrap_or(bytes.len());
                let value = format!(" {}", VALUES[rng.usize(..VALUES.len())]);
                bytes.splice(key + 1..end, value.bytes());
            }
        }
    }
}

/// Runs `check` on damaged copies of the fixtures. `check` panics if a parser misbehaves.
fn survives(kinds: &[&str], check: fn(&[u8]) -> bool) {
    let samples: Vec<_> = kinds.iter().flat_map(|kind| fixtures(kind)).collect();
    for (path, bytes) in &samples {
        assert!(check(bytes), "{} is refused", path.display());
    }
    for_each(chosen(500), |mut rng| {
        let mut bytes = samples[rng.usize(..samples.len())].1.clone();
        (0..rng.usize(1..4)).for_each(|_| damage(&mut bytes, &mut rng));
        if crate::seeds::replaying() {
            println!("{}", String::from_utf8_lossy(&bytes));
        }
        check(&bytes);
    });
}

#[test]
fn imds_replies() {
    survives(&["imds"], checks::imds);
}

#[test]
fn aws_replies() {
    survives(&["aws"], checks::aws);
}

#[test]
fn gce_replies() {
    survives(&["gce"], checks::gce);
}

#[test]
fn arm_replies() {
    survives(&["arm"], checks::arm);
}

#[test]
fn annotations() {
    survives(&["notice", "ack"], checks::annotations);
}

#[test]
fn state_files() {
    survives(&["state"], checks::state);
}

#[test]
fn tags() {
    survives(&["tags"], checks::tags);
}

#[test]
fn configs() {
    survives(&["config"], checks::config);
}
