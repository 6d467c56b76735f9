//! Settings: parsed, layered and validated.
//!
//! The layers are the defaults, the file, the first matching node group, and the VM's tags.

mod codec;
mod error;
mod keys;
mod labels;
mod layer;
mod phases;
mod scalars;
mod schema;
mod settings;
mod yaml;

use codec::{Codec, read_items};
pub use error::ConfigError;
use error::{Fault, Result, same_word};
use layer::{Layer, Layered};
pub use layer::{Origin, Setting};
pub use schema::schema;
pub use settings::*;
use yaml::{Data, Entry, Node};

use crate::decode;
use crate::selector::{Labels, Selector};
use crate::text::{clip, printable};

pub const MAX_FILE_BYTES: usize = 256 * 1024;
const MAX_GROUPS: usize = 128;
pub const TAG_PREFIX: &str = "lastcall.";

/// A file that is valid throughout. Two are equal if they give the same settings to every node.
#[derive(Clone, Debug, Default)]
pub struct Config {
    base: Layered,
    groups: Vec<Group>,
}

#[derive(Clone, Debug)]
struct Group {
    name: String,
    nodes: Selector,
    layered: Layered,
}

/// The settings of one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub settings: Settings,
    pub group: Option<String>,
    /// One line for each tag that was left out.
    pub problems: Vec<String>,
    /// The same settings, value by value, with where each came from.
    pub values: Vec<Setting>,
}

impl ConfigError {
    pub fn too_large(file: String) -> Self {
        let fault = too_large();
        Self { file, fault }
    }

    pub fn unreadable(file: String, cause: &dyn std::error::Error) -> Self {
        let fault = Fault::new(0, format!("cannot read the config file: {cause}"));
        Self { file, fault }
    }
}

impl Config {
    pub fn parse(bytes: &[u8], file_name: &str) -> Result<Self, ConfigError> {
        Self::read(bytes).map_err(|fault| ConfigError {
            file: file_name.into(),
            fault,
        })
    }

    /// The settings before any node group or tag.
    pub fn base(&self) -> Settings {
        self.base.settings.clone()
    }

    pub fn group_names(&self) -> Vec<&str> {
        self.groups.iter().map(|group| &*group.name).collect()
    }

    /// `tags` are all of the VM's; those that do not start with `lastcall.` are passed over.
    pub fn resolve(&self, labels: &Labels, tags: &[(String, String)]) -> Resolved {
        let group = self.groups.iter().find(|group| group.nodes.matches(labels));
        let mut layered = group.map_or(&self.base, |group| &group.layered).clone();
        let mut ours: Vec<_> = (tags.iter())
            .filter_map(|(name, value)| {
                let (prefix, key) = name.trim().split_at_checked(TAG_PREFIX.len())?;
                (prefix.eq_ignore_ascii_case(TAG_PREFIX)).then_some((name.trim(), key, value))
            })
            .collect();
        // Tags have no order, so the more specific one wins.
        ours.sort_by_key(|(_, key, _)| (key.matches('.').count(), key.to_ascii_lowercase()));
        let mut problems = Vec::new();
        for (name, key, value) in ours {
            let name = printable(&clip(name, 120)).into_owned();
            match tag_entry(key, value).and_then(|e| layered.with(Layer::Tag(&name), [&e])) {
                Ok(changed) => layered = changed,
                Err(fault) => problems.push(format!("{name}: {fault}")),
            }
        }
        Resolved {
            values: layered.explain(),
            settings: layered.settings,
            group: group.map(|group| group.name.clone()),
            problems,
        }
    }

    fn read(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        let text = decode::decode(bytes).map_err(|why| Fault::new(0, why))?;
        Self::read_text(&text).map_err(|fault| fault.with_hint(decode::paste_damage(&text)))
    }

    fn read_text(text: &str) -> Result<Self> {
        let mut root = yaml::parse(text)?;
        if phases::is_kubelet_list(&root) {
            root = Node::nested("phases", root);
        }
        let mut entries: Vec<_> = root.entries()?.iter().collect();
        if let Some(kind) = take(&mut entries, "kind").or(take(&mut entries, "config")) {
            let message = "this looks like a manifest or Helm values; pass only the config in it";
            return Err(Fault::new(kind.line, message));
        }
        take(&mut entries, "$schema");
        let groups = take(&mut entries, "nodeGroups");
        let mut config = Self {
            base: Layered::default().with(Layer::File, entries)?,
            groups: Vec::new(),
        };
        if let Some(groups) = groups {
            read_items(&groups.value, MAX_GROUPS, |group| config.add_group(group))
                .map_err(|fault| fault.within("nodeGroups"))?;
        }
        Ok(config)
    }

    fn add_group(&mut self, node: &Node) -> Result<()> {
        let mut entries: Vec<_> = node.entries()?.iter().collect();
        let name = match take(&mut entries, "name") {
            Some(name) => scalars::Name::read(&name.value).map_err(|fault| fault.within("name"))?,
            None => format!("group-{}", self.groups.len() + 1),
        };
        let nodes = take(&mut entries, "matchLabels");
        let layered = self.base.with(Layer::Group(&name), entries)?;
        let nodes = nodes.ok_or_else(|| node.fault("needs `matchLabels`; {} matches all nodes"))?;
        let nodes = Selector::read(&nodes.value).map_err(|fault| fault.within("matchLabels"))?;
        for earlier in &self.groups {
            if earlier.name == name {
                return Err(node.fault(format!("two groups are named {name}")));
            }
            if earlier.nodes.0.iter().all(|term| nodes.0.contains(term)) {
                return Err(node.fault(format!(
                    "never applies, because {} matches all its nodes first; move it above that group",
                    earlier.name
                )));
            }
        }
        self.groups.push(Group {
            name,
            nodes,
            layered,
        });
        Ok(())
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        fn meaning(group: &Group) -> (&str, &Selector, &Settings) {
            (&group.name, &group.nodes, &group.layered.settings)
        }
        self.base.settings == other.base.settings
            && (self.groups.iter().map(meaning)).eq(other.groups.iter().map(meaning))
    }
}

fn take<'a>(entries: &mut Vec<&'a Entry>, key: &str) -> Option<&'a Entry> {
    let index = entries.iter().position(|e| same_word(&e.key, key))?;
    Some(entries.remove(index))
}

fn too_large() -> Fault {
    let kib = MAX_FILE_BYTES / 1024;
    let message = format!("a config may have at most {kib} KiB; is this the right file?");
    Fault::new(0, message)
}

fn tag_entry(key: &str, value: &str) -> Result<Entry> {
    let value = match value.trim() {
        text if text.len() > MAX_FILE_BYTES => return Err(too_large()),
        // A selector such as `!gpu`. Nobody expects to quote it in the portal.
        text if text.starts_with('!') => Node {
            line: 1,
            data: Data::Text(text.into()),
        },
        text => yaml::parse(text)?,
    };
    let (key, line) = (key.to_owned(), value.line);
    Ok(Entry { key, line, value })
}

#[cfg(test)]
mod tests;
