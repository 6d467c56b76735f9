//! The config: parsed, layered and validated.
//!
//! The layers are the defaults, the file, the first matching node group, and the VM's tags.

mod codec;
mod error;
mod groups;
mod keys;
mod labels;
mod layer;
mod node;
mod phases;
mod scalars;
mod schema;
mod settings;
mod turns;
mod warnings;
mod yaml;

pub use error::ConfigError;
use error::{KeyError, Result};
use groups::Group;
use layer::{Layer, Layered};
pub use layer::{Origin, Setting};
use node::{Data, Entry, Node, take};
pub use schema::schema;
pub use settings::*;

use crate::decode::decode;
use crate::selector::Labels;
use crate::text::{clip, printable};

pub const MAX_FILE_BYTES: usize = 256 * 1024;
/// Only the VM's tags whose names start with this are settings.
pub const TAG_PREFIX: &str = "lastcall.";

/// A config file that is valid throughout. Two are equal if they give the same settings to every
/// node.
#[derive(Clone, Debug, Default)]
pub struct Config {
    base: Layered,
    groups: Vec<Group>,
    warnings: Vec<String>,
}

/// The settings of one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub settings: Settings,
    /// The name of the node group that applies.
    pub group: Option<String>,
    /// One line for each tag that was left out.
    pub problems: Vec<String>,
    /// The file's [`Config::warnings`], followed by any that the tags add.
    pub warnings: Vec<String>,
    /// The same settings, value by value, with where each came from.
    pub values: Vec<Setting>,
}

impl ConfigError {
    pub fn too_large(file: String) -> Self {
        let error = too_large();
        Self { file, error }
    }

    pub fn unreadable(file: String, cause: &dyn std::error::Error) -> Self {
        let error = KeyError::new(0, format!("cannot read the config file: {cause}"));
        Self { file, error }
    }
}

impl Config {
    /// Parses a file's bytes. `file_name` is used only in the error.
    pub fn parse(bytes: &[u8], file_name: &str) -> Result<Self, ConfigError> {
        Self::read(bytes).map_err(|error| ConfigError {
            file: file_name.into(),
            error,
        })
    }

    /// The settings before any node group or tag.
    pub fn base(&self) -> Settings {
        self.base.settings.clone()
    }

    pub fn group_names(&self) -> Vec<&str> {
        self.groups.iter().map(|group| &*group.name).collect()
    }

    /// One line for each setting that cannot mean what it says, in any node group.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The settings of a node with these labels, on a VM with these tags. Tags that do not start
    /// with [`TAG_PREFIX`] are ignored.
    pub fn resolve(&self, labels: &Labels, tags: &[(String, String)]) -> Resolved {
        let group = self.groups.iter().find(|group| group.nodes.matches(labels));
        let mut layered = match group {
            Some(group) => group.layered_on(&self.base),
            None => self.base.clone(),
        };
        let mut tags: Vec<_> = tags.iter().filter_map(Tag::new).collect();
        // Tags have no order of their own, so the more specific one is applied last and wins.
        tags.sort_by_key(|tag| (tag.key.matches('.').count(), tag.key.to_ascii_lowercase()));
        let mut problems = Vec::new();
        for tag in tags {
            let name = printable(&clip(tag.name, 120)).into_owned();
            let applied = tag
                .entry()
                .and_then(|entry| layered.with(Layer::Tag(&name), [&entry]));
            match applied {
                Ok(changed) => layered = changed,
                Err(error) => problems.push(format!("{name}: {error}")),
            }
        }
        let mut warnings = self.warnings.clone();
        add_new(&mut warnings, warnings::about(&layered));
        Resolved {
            values: layered.explain(),
            settings: layered.settings,
            group: group.map(|group| group.name.clone()),
            problems,
            warnings,
        }
    }

    fn read(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        let text = decode(bytes).map_err(|why| KeyError::new(0, why))?;
        let mut root = yaml::parse(&text)?;
        if phases::is_kubelet_list(&root) {
            root = Node::nested("phases", root);
        }
        // A file that is one long scalar may be a token or a key, so the error does not quote it.
        let entries = root
            .entries()
            .map_err(|_| root.error("expected `key: value` pairs; is this the right file?"))?;
        let mut entries: Vec<_> = entries.iter().collect();
        if let Some(kind) = take(&mut entries, "kind").or(take(&mut entries, "config")) {
            let message = "this looks like a kubeconfig, a manifest or Helm values; \
                           pass only lastcall's own config";
            return Err(KeyError::new(kind.line, message));
        }
        take(&mut entries, "$schema");
        let groups = take(&mut entries, "nodeGroups");
        let base = Layered::default().with(Layer::File, entries)?;
        let groups = match groups {
            Some(list) => {
                groups::read(&list.value, &base).map_err(|error| error.within("nodeGroups"))?
            }
            None => Vec::new(),
        };
        let mut warnings = Vec::new();
        add_new(&mut warnings, warnings::about(&base));
        add_new(&mut warnings, groups::warnings(&groups));
        for group in &groups {
            add_new(&mut warnings, warnings::about(&group.layered_on(&base)));
        }
        Ok(Self {
            base,
            groups,
            warnings,
        })
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        let same_group = |(ours, theirs): (&Group, &Group)| {
            ours.name == theirs.name
                && ours.nodes == theirs.nodes
                && ours.layered_on(&self.base).settings == theirs.layered_on(&other.base).settings
        };
        self.base.settings == other.base.settings
            && self.groups.len() == other.groups.len()
            && self.groups.iter().zip(&other.groups).all(same_group)
    }
}

/// Adds the lines that are not there yet. The list is bounded, because each line is logged.
fn add_new(warnings: &mut Vec<String>, more: Vec<String>) {
    const MAX_WARNINGS: usize = 100;
    for warning in more {
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}

fn too_large() -> KeyError {
    let kib = MAX_FILE_BYTES / 1024;
    let message = format!("a config may have at most {kib} KiB; is this the right file?");
    KeyError::new(0, message)
}

/// A tag of the VM that holds a setting.
struct Tag<'a> {
    name: &'a str,
    /// The name without [`TAG_PREFIX`].
    key: &'a str,
    value: &'a str,
}

impl<'a> Tag<'a> {
    fn new((name, value): &'a (String, String)) -> Option<Self> {
        let name = name.trim();
        let (prefix, key) = name.split_at_checked(TAG_PREFIX.len())?;
        let value = value.trim();
        prefix
            .eq_ignore_ascii_case(TAG_PREFIX)
            .then_some(Self { name, key, value })
    }

    fn entry(&self) -> Result<Entry> {
        let value = match self.value {
            text if text.len() > MAX_FILE_BYTES => return Err(too_large()),
            // Nobody expects to have to quote a selector such as `!gpu` in the Azure portal.
            text if text.starts_with('!') => Node {
                line: 1,
                data: Data::Text(text.into()),
            },
            text => yaml::parse(text)?,
        };
        Ok(Entry {
            key: self.key.to_owned(),
            line: value.line,
            value,
        })
    }
}

#[cfg(test)]
mod tests;
