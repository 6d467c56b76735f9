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
mod valid_part;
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

/// The other top-level keys of the chart's values.
const CHART_KEYS: &[&str] = &[
    "global",
    "image",
    "logFormat",
    "agent",
    "windows",
    "controller",
    "spareRoom",
    "admissionPolicy",
    "uninstallHook",
    "monitoring",
    "createNamespace",
];

/// A config file that is valid throughout. Two are equal if they give the same settings to every
/// node.
#[derive(Clone, Debug, Default)]
pub struct Config {
    base: Layered,
    groups: Vec<Group>,
    warnings: Vec<String>,
    /// Bad parts of the file were left out.
    is_partial: bool,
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
        tree(bytes)
            .and_then(Self::from_tree)
            .map_err(|error| ConfigError {
                file: file_name.into(),
                error,
            })
    }

    /// Parses the key `config` of a Helm values file.
    pub fn parse_values(bytes: &[u8], file_name: &str) -> Result<Self, ConfigError> {
        let read = |root: Node| {
            let entries = root.entries()?;
            if let Some(config) = take(&mut entries.iter().collect(), "config") {
                return Self::from_tree(config.value.clone()).map_err(|e| e.within("config"));
            }
            // `helm get values` prints a heading that reads as a key with no value.
            let mut set = entries.iter().filter(|entry| !entry.value.is_null());
            let Some(stray) = set.find(|entry| !CHART_KEYS.contains(&&*entry.key)) else {
                return Ok(Self::default());
            };
            let key = error::quote(&stray.key);
            let message = format!(
                "has no `config` key, and {key} is not the chart's; the settings go under `config`"
            );
            Err(KeyError::new(stray.line, message))
        };
        tree(bytes).and_then(read).map_err(|error| ConfigError {
            file: file_name.into(),
            error,
        })
    }

    /// As `parse`, but a file with errors gives its valid part, and an error that says what was left out.
    pub fn parse_valid_part(bytes: &[u8], file_name: &str) -> (Self, Option<ConfigError>) {
        let error = match Self::parse(bytes, file_name) {
            Ok(config) => return (config, None),
            Err(error) => error,
        };
        let is_valid = |root| Self::from_tree(root).is_ok();
        let pruned = tree(bytes).map(|root| valid_part::prune(&root, &is_valid));
        let Ok((Some(root), left_out)) = pruned else {
            return Self::instead_of(error);
        };
        let config = Self::from_tree(root).unwrap_or_default();
        let left_out = clip(&left_out.join(", "), 300);
        config.partial(error, &format!("without {left_out}"))
    }

    /// The defaults, to stand in for a file that cannot be read at all.
    pub fn instead_of(error: ConfigError) -> (Self, Option<ConfigError>) {
        Self::default().partial(error, "with the defaults")
    }

    fn partial(mut self, mut error: ConfigError, how: &str) -> (Self, Option<ConfigError>) {
        self.is_partial = true;
        error.error = error
            .error
            .with_hint(&format!("going on {how}, and approving no event"));
        (self, Some(error))
    }

    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// The settings before any node group or tag.
    pub fn base(&self) -> Settings {
        self.with_caution(self.base.settings.clone())
    }

    /// What was left out of a file may have been what forbade ending the VM early.
    fn with_caution(&self, mut settings: Settings) -> Settings {
        if self.is_partial {
            settings.power_off = false;
            let events = &mut settings.events;
            for policy in [
                &mut events.preempt,
                &mut events.terminate,
                &mut events.reboot,
                &mut events.redeploy,
                &mut events.freeze,
            ] {
                policy.approve = Approve::Never;
            }
        }
        settings
    }

    /// The names of the node groups that apply to none of the Nodes with these labels.
    pub fn unused_groups<'a>(&self, nodes: impl IntoIterator<Item = &'a Labels>) -> Vec<String> {
        let mut unused: Vec<_> = self.groups.iter().map(|group| group.name.clone()).collect();
        for group in nodes.into_iter().filter_map(|labels| self.group_of(labels)) {
            unused.retain(|name| *name != group.name);
        }
        unused
    }

    fn group_of(&self, labels: &Labels) -> Option<&Group> {
        self.groups.iter().find(|group| group.nodes.matches(labels))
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
        let group = self.group_of(labels);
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
            settings: self.with_caution(layered.settings),
            group: group.map(|group| group.name.clone()),
            problems,
            warnings,
        }
    }

    fn from_tree(mut root: Node) -> Result<Self> {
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
                           pass only lastcall's own config, or check values with `lastcall config --values`";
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
            is_partial: false,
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
            && self.is_partial == other.is_partial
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

fn tree(bytes: &[u8]) -> Result<Node> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    yaml::parse(&decode(bytes).map_err(|why| KeyError::new(0, why))?)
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
