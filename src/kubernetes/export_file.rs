//! Reads what `kubectl get -o json|yaml` saved, one object at a time.

mod documents;
mod items;
mod json;
mod lenient;
mod yaml;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use lastcall_core::text::{clip, printable};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::files;

pub const MAX_FILE_BYTES: usize = 512 * 1024 * 1024;

/// The kinds that are recognised in any letter case. Callers ignore unknown kinds, so a `node`
/// would otherwise vanish unseen.
const KINDS: [&str; 8] = [
    "Node",
    "Pod",
    "Job",
    "Service",
    "EndpointSlice",
    "PodDisruptionBudget",
    "Deployment",
    "ResourceQuota",
];

/// Files given with `-f`, where `-` is standard input.
#[derive(Clone, Copy)]
pub struct ExportFiles<'a> {
    pub files: &'a [PathBuf],
    /// What the files should hold, as `kubectl get` takes it: `nodes,pods`.
    pub resources: &'a str,
}

/// One of Kubernetes' own objects. Custom resources are ignored, since their kinds can clash.
pub struct Object<'a> {
    pub kind: &'a str,
    value: &'a Value,
}

impl Object<'_> {
    /// The object as it was written.
    pub fn raw(&self) -> &Value {
        self.value
    }

    /// Reads the object as a `T`. A quoted `"30"` counts as a number, `1` as a text, and null as a
    /// missing field.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        T::deserialize(lenient::Lenient(self.value)).map_err(|error| clip(&error.to_string(), 300))
    }
}

impl ExportFiles<'_> {
    /// Calls `visit` once for each object.
    pub fn read(&self, mut visit: impl FnMut(Object) -> Result<(), String>) -> anyhow::Result<()> {
        let mut seen = Seen::default();
        for path in self.files {
            let result = load(path).and_then(|bytes| read_bytes(&bytes, &mut seen, &mut visit));
            result.map_err(|cause| self.error(&format!("{}: {cause}", name(path))))?;
        }
        Ok(())
    }

    /// The error for files that lack `what`, such as `Nodes`.
    pub fn lacks(&self, what: &str) -> anyhow::Error {
        let names: Vec<_> = self.files.iter().map(|path| name(path)).collect();
        self.error(&format!("no {what} in {}", names.join(", ")))
    }

    fn error(&self, cause: &str) -> anyhow::Error {
        let cause = printable(cause);
        let resources = self.resources;
        anyhow!("{cause}; export the cluster with `kubectl get {resources} -A -o json`")
    }
}

fn name(path: &Path) -> String {
    match path.to_str() {
        Some("-") => "standard input".into(),
        _ => files::display_name(path),
    }
}

fn load(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = match path.to_str() {
        Some("-") if std::io::stdin().is_terminal() => return Err("nothing is piped in".into()),
        Some("-") => files::read(std::io::stdin().lock(), MAX_FILE_BYTES),
        _ => files::read_file(path, MAX_FILE_BYTES),
    };
    let mib = MAX_FILE_BYTES >> 20;
    bytes.map_err(|error| error.to_string())?.ok_or_else(|| {
        format!("larger than the limit of {mib} MiB, so read the cluster live, or split the file")
    })
}

/// A hash of each object read so far. Exports may overlap, and a Node that is counted twice would
/// falsify a quorum.
#[derive(Default)]
struct Seen {
    hasher: RandomState,
    contents: HashMap<String, u64>,
}

fn read_bytes(
    bytes: &[u8],
    seen: &mut Seen,
    visit: &mut dyn FnMut(Object) -> Result<(), String>,
) -> Result<(), String> {
    let file = lastcall_core::decode::decode(bytes)?;
    documents::read(&file, &mut |kind, value| {
        let same = |known: &&str| known.eq_ignore_ascii_case(kind.trim());
        let kind = KINDS.into_iter().find(same).unwrap_or(kind);
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => clip(text, 300),
            other => clip(&other.to_string(), 300),
        };
        let version = text(&value["apiVersion"]);
        let group = version.split_once('/').map_or("", |(group, _)| group);
        if group.contains('.') && !group.ends_with(".k8s.io") {
            return Ok(());
        }
        let [namespace, name] = ["namespace", "name"].map(|key| text(&value["metadata"][key]));
        let id = match (namespace.as_str(), name.as_str()) {
            (_, "") => return Err(format!("a {} has no metadata.name", clip(kind, 80))),
            ("", name) => format!("{} {name}", clip(kind, 80)),
            (namespace, name) => format!("{} {namespace}/{name}", clip(kind, 80)),
        };
        let content = seen.hasher.hash_one(value);
        match seen.contents.insert(id.clone(), content) {
            None => visit(Object { kind, value }).map_err(|cause| format!("{id}: {cause}")),
            Some(earlier) if earlier == content => Ok(()),
            Some(_) => Err(format!("{id} is there twice, with different contents")),
        }
    })
}

#[cfg(test)]
mod tests;
