//! The rules. Each returns one message for each violation.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use super::sources::Crate;

/// The modules of `src`, from the top down. A module may import only those of lower layers.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["agent", "controller", "doctor"],
    &["balancer", "config_reload"],
    &["cloud", "os", "kubernetes", "observe"],
    &["blocking", "files"],
];
/// The one import within a layer: the agent's self-check runs the doctor's checks.
const SIDEWAYS: (&str, &str) = ("agent", "doctor");

const OS_PATHS: &[&str] = &[
    "zbus",
    "rustix",
    "sd_notify",
    "signal_hook",
    "signal_hook_tokio",
    "std::os::unix",
    "std::os::linux",
    "tokio::net::unix",
];
const IO_PATHS: &[&str] = &[
    "std::fs",
    "std::env",
    "std::process",
    "std::net::TcpListener",
    "std::net::TcpStream",
    "std::net::ToSocketAddrs",
    "std::net::UdpSocket",
    "std::time::Instant::now",
    "std::time::SystemTime::now",
    "jiff::Timestamp::now",
    "jiff::Zoned::now",
];
const IO_CRATES: &[&str] = &["hyper", "kube", "reqwest", "rustls", "tokio", "zbus"];

pub fn layers(code: &Crate) -> Vec<String> {
    let layer = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let mut found = BTreeSet::new();
    for module in &code.modules {
        if let [_, name] = &module[..]
            && layer(name).is_none()
        {
            found.insert(format!("src/{name} is in no layer; add it to LAYERS"));
        }
    }
    for reference in &code.references {
        // The path as written counts too, or a re-export would hide the module that it goes through.
        for path in [&reference.written, &code.target(reference)] {
            if let ([_, from, ..], [root, to, ..]) = (&reference.module[..], &path[..])
                && root == "crate"
                && from != to
                && (from.as_str(), to.as_str()) != SIDEWAYS
                && let (Some(importer), Some(imported)) = (layer(from), layer(to))
                && imported <= importer
            {
                found.insert(format!("{}: {from} may not import {to}", reference.file));
            }
        }
    }
    Vec::from_iter(found)
}

/// Finds cycles among the children of any one module. A child stands for all that is under it.
/// Test code, and references between a module and its own ancestors, do not count.
pub fn cycles(code: &Crate) -> Vec<String> {
    let mut imports = BTreeMap::<String, BTreeMap<String, &str>>::new();
    for reference in code.references.iter().filter(|r| !code.is_test(r)) {
        let target = code.target(reference);
        let mut pairs = reference.module.iter().zip(&target);
        if let Some(fork) = pairs.position(|(from, to)| from != to)
            && code.modules.contains(&target[..=fork])
        {
            let from = reference.module[..=fork].join("::");
            let to = target[..=fork].join("::");
            let siblings = imports.entry(from).or_default();
            siblings.entry(to).or_insert(&reference.file);
        }
    }
    let reaches = |start: &String, goal: &String| {
        let mut seen = BTreeSet::new();
        let mut pending = vec![start];
        while let Some(module) = pending.pop() {
            if seen.insert(module) {
                pending.extend(imports.get(module).into_iter().flat_map(BTreeMap::keys));
            }
        }
        seen.contains(goal)
    };
    let mut found = Vec::new();
    for (from, siblings) in &imports {
        for (to, file) in siblings.iter().filter(|(to, _)| reaches(to, from)) {
            found.push(format!("{file}: {from} -> {to} is part of a cycle"));
        }
    }
    found
}

pub fn operating_system(code: &Crate) -> Vec<String> {
    let mut found = BTreeSet::new();
    for reference in &code.references {
        if let Some(name) = listed(OS_PATHS, &code.target(reference)) {
            found.insert(format!("{}: only src/os may name {name}", reference.file));
        }
    }
    for file in &code.os_conditions {
        found.insert(format!("{file}: only src/os may name target_os"));
    }
    found.retain(|message| !message.starts_with("src/os/") && !message.starts_with("src/os.rs"));
    Vec::from_iter(found)
}

pub fn purity(code: &Crate) -> Vec<String> {
    let mut found = BTreeSet::new();
    for reference in code.references.iter().filter(|r| !code.is_test(r)) {
        if let Some(name) = listed(IO_PATHS, &code.target(reference)) {
            found.insert(format!("{}: the core may not use {name}", reference.file));
        }
    }
    Vec::from_iter(found)
}

/// Finds the I/O crates that building and testing `package` alone would compile.
pub fn io_dependencies(package: &str) -> Vec<String> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--frozen", "--prefix=none", "--package", package])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "cargo tree failed: {errors}");
    let tree = String::from_utf8_lossy(&output.stdout);
    let names: BTreeSet<_> = tree.lines().filter_map(|l| l.split(' ').next()).collect();
    let present = IO_CRATES.iter().filter(|name| names.contains(*name));
    present
        .map(|name| format!("{package} depends on {name}"))
        .collect()
}

pub fn module_docs(code: &Crate) -> Vec<String> {
    code.files
        .iter()
        .filter(|(_, text)| !text.starts_with("//!"))
        .map(|(file, _)| format!("{file}: start with a `//!` comment"))
        .collect()
}

/// The entry of `list` that `path` is, or lies under.
fn listed(list: &[&'static str], path: &[String]) -> Option<&'static str> {
    let path = path.join("::") + "::";
    let is_prefix = |entry: &&str| path.starts_with(&format!("{entry}::"));
    list.iter().copied().find(is_prefix)
}
