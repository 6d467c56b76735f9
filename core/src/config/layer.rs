//! Lays a file, a node group or a tag over the settings so far, and remembers who set what.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::codec::Field;
use super::error::{KeyError, Result, find_key, same_word};
use super::keys::{KEYS, KUBELET_KEY};
use super::labels::check_extra_labels;
use super::node::{Data, Entry, Node};
use super::phases::{PHASE, locate};
use super::settings::{Phase, Settings};

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "layer", rename_all = "camelCase")]
pub enum Origin {
    Default,
    File { line: usize },
    NodeGroup { name: String, line: usize },
    Tag { name: String },
}

impl Origin {
    /// The layer's position in the order in which layers are applied.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Default => 0,
            Self::File { .. } => 1,
            Self::NodeGroup { .. } => 2,
            Self::Tag { .. } => 3,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { line } => write!(f, "file, line {line}"),
            Self::NodeGroup { name, line } => write!(f, "group {name}, line {line}"),
            Self::Tag { name } => write!(f, "tag {name}"),
        }
    }
}

/// One value in force. Webhook URLs are hidden.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Setting {
    pub key: String,
    pub value: Value,
    pub from: Origin,
}

/// The layer that is being applied, with the name of the node group or tag.
#[derive(Clone, Copy)]
pub(super) enum Layer<'a> {
    File,
    Group(&'a str),
    Tag(&'a str),
}

impl Layer<'_> {
    fn origin(self, line: usize) -> Origin {
        match self {
            Self::File => Origin::File { line },
            Self::Group(name) => Origin::NodeGroup {
                name: name.into(),
                line,
            },
            Self::Tag(name) => Origin::Tag { name: name.into() },
        }
    }

    /// The layer's keys that are not settings. The caller has removed them from the entries, but
    /// a typo may still be nearest to one of them.
    fn own_keys(self) -> &'static [&'static str] {
        match self {
            Self::File => &["nodeGroups"],
            Self::Group(_) => &["name", "matchLabels"],
            Self::Tag(_) => &[],
        }
    }

    /// Why this layer may not set `key`, if it may not.
    fn refusal(self, key: &str) -> Option<&'static str> {
        match (self, key) {
            (Self::File, _) => None,
            (_, "turns" | "loadBalancer" | "recovery" | "history") => {
                Some("is one for the whole cluster; set it at the top of the config file")
            }
            (Self::Tag(_), "webhooks") => Some("cannot be set by a tag; use the config file"),
            _ => None,
        }
    }
}

/// The settings after some layers, and which layer set each key.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Layered {
    pub settings: Settings,
    /// The last assignment to each path. A path that is missing has its parent's origin.
    assignments: BTreeMap<String, Assignment>,
}

#[derive(Clone, Debug, PartialEq)]
struct Assignment {
    origin: Origin,
    is_none_word: bool,
}

impl Layered {
    /// A copy of these settings with `entries` applied.
    pub fn with<'a>(
        &self,
        layer: Layer,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> Result<Self> {
        let mut walk = Walk {
            result: self.clone(),
            layer,
            seen: Vec::new(),
        };
        for Entry { key, line, value } in entries {
            walk.visit("", key, *line, value)?;
        }
        if let Layer::Tag(_) = layer {
            walk.result.keep_work_of(self)?;
        }
        Ok(walk.result)
    }

    /// Gives each phase the units and commands that it had `before`. Whoever can tag a VM need not
    /// be root on it, so a tag can neither add nor drop what runs.
    fn keep_work_of(&mut self, before: &Self) -> Result<()> {
        let has_work = |phase: &&Phase| !phase.units.is_empty() || !phase.commands.is_empty();
        let mut position = 0;
        let mut expected = self.settings.phases.clone();
        for phase in &mut expected {
            phase.units.clear();
            phase.commands.clear();
        }
        for old in before.settings.phases.iter().filter(has_work) {
            let later = &expected[position..];
            let Some(offset) = later.iter().position(|p| same_word(&p.name, &old.name)) else {
                let name = &old.name;
                return Err(KeyError::new(
                    0,
                    format!("a tag cannot drop or reorder the units and commands of phase {name}"),
                ));
            };
            let new = &mut expected[position + offset];
            new.units = old.units.clone();
            new.commands = old.commands.clone();
            for key in ["units", "commands"] {
                let assignment = Assignment {
                    origin: before.origin(&format!("phases.{}.{key}", old.name)),
                    is_none_word: false,
                };
                self.assignments
                    .insert(format!("phases.{}.{key}", new.name), assignment);
            }
            position += offset + 1;
        }
        self.settings.phases = expected;
        Ok(())
    }

    /// The paths whose value was written as the word `none`.
    pub fn keys_set_to_none(&self) -> impl Iterator<Item = &str> {
        let all = self.assignments.iter();
        all.filter(|(_, set)| set.is_none_word)
            .map(|(path, _)| path.as_str())
    }

    /// Where the phase was named, or else where its list was set.
    pub fn origin_of_phase(&self, name: &str) -> Origin {
        self.origin(&format!("phases.{name}.name"))
    }

    pub fn origin(&self, mut path: &str) -> Origin {
        loop {
            match (self.assignments.get(path), path.rsplit_once('.')) {
                (Some(assignment), _) => return assignment.origin.clone(),
                (None, Some((parent, _))) => path = parent,
                (None, None) => return Origin::Default,
            }
        }
    }

    /// One row for each value, with each key of a phase and each extra label on a row of its own.
    pub fn explain(&self) -> Vec<Setting> {
        let mut rows = Vec::new();
        let mut add = |key: String, value| {
            let from = self.origin(&key);
            rows.push(Setting { key, value, from });
        };
        for key in KEYS.iter() {
            match (key.name, (key.get)(&self.settings)) {
                ("phases", Value::Array(shown)) => {
                    let phases = &self.settings.phases;
                    add("phases".into(), phases.iter().map(|p| &*p.name).collect());
                    for (phase, shown) in phases.iter().zip(shown) {
                        for Field { name, .. } in PHASE.iter().filter(|f| f.name != "name") {
                            if let Some(value) = shown.get(name) {
                                add(format!("phases.{}.{name}", phase.name), value.clone());
                            }
                        }
                    }
                }
                (name, Value::Object(labels)) if !labels.is_empty() => {
                    for (label, value) in labels {
                        add(format!("{name}.{label}"), value);
                    }
                }
                (name, value) => add(name.into(), value),
            }
        }
        rows
    }
}

/// Applies the entries of one layer, descending through sections such as `events.freeze`.
struct Walk<'a> {
    result: Layered,
    layer: Layer<'a>,
    /// The keys that this layer has set, to refuse one that is set twice in two spellings.
    seen: Vec<String>,
}

impl Walk<'_> {
    /// Applies one entry of `section`, which is empty or ends in a dot. `key` may hold dots itself.
    fn visit(&mut self, section: &str, key: &str, line: usize, value: &Node) -> Result<()> {
        let (head, rest) = key
            .split_once('.')
            .map_or((key, None), |(a, b)| (a, Some(b)));
        let name = self
            .resolve(section, head, line)
            .map_err(|error| error.within(section.trim_end_matches('.')))?;
        let path = format!("{section}{name}");
        if let Some(refusal) = self.layer.refusal(&path) {
            return Err(KeyError::new(line, refusal).within(&path));
        }
        if let Some(field) = KEYS.iter().find(|field| field.name == path) {
            return self
                .set(field, rest, line, value)
                .map_err(|error| error.within(&path));
        }
        let section = format!("{path}.");
        if let Some(rest) = rest {
            return self.visit(&section, rest, line, value);
        }
        let entries = value.entries().map_err(|_| {
            let keys = children(&section).join(", ");
            value
                .expected(&format!("a map with any of {keys}"))
                .within(&path)
        })?;
        entries
            .iter()
            .try_for_each(|e| self.visit(&section, &e.key, e.line, &e.value))
    }

    /// The usual spelling of `key`, if `section` has such a key.
    fn resolve(&self, section: &str, key: &str, line: usize) -> Result<&'static str> {
        let mut valid = children(section);
        if section.is_empty() {
            valid.push(KUBELET_KEY);
            valid.extend(self.layer.own_keys());
        }
        match find_key(key, line, &valid).map(|index| valid[index]) {
            Ok(KUBELET_KEY) => Ok("phases"),
            Ok(own) if self.layer.own_keys().contains(&own) => {
                Err(KeyError::new(line, "is set twice, or with a dot").within(own))
            }
            Ok(name) => Ok(name),
            Err(error) => Err(match misplaced(key) {
                Some(home) => KeyError::new(line, format!("misplaced key; did you mean `{home}`?"))
                    .within(key.trim()),
                None => error,
            }),
        }
    }

    /// Sets `field`, or the part of it that `rest` names, such as one phase or one label.
    fn set(
        &mut self,
        field: &Field<Settings>,
        rest: Option<&str>,
        line: usize,
        value: &Node,
    ) -> Result<()> {
        let has_parts = matches!(field.name, "phases" | "extraLabels");
        let (value, whole) = match rest {
            None => (value.clone(), field.name.to_owned()),
            Some(rest) if has_parts => (Node::nested(rest, value.clone()), rest.to_owned()),
            Some(_) => return Err(KeyError::new(line, "has no keys of its own; set it whole")),
        };
        if self.seen.contains(&whole) {
            return Err(KeyError::new(line, "is set twice"));
        }
        self.seen.push(whole);
        let settings = &mut self.result.settings;
        // A list with every item commented out names nothing.
        if value.is_null() && (field.get)(settings).is_array() {
            return Ok(());
        }
        let phases_before = settings.phases.clone();
        (field.set)(settings, &value)?;
        check_extra_labels(&settings.extra_labels, &value)?;
        self.record_origins(field.name, line, &value, &phases_before)
    }

    /// Records this layer as the origin of `name`, or of the parts of it that `value` sets.
    fn record_origins(
        &mut self,
        name: &str,
        line: usize,
        value: &Node,
        phases_before: &[Phase],
    ) -> Result<()> {
        let Layered {
            settings,
            assignments,
        } = &mut self.result;
        let mut record = |path: String, line, value: &Node| {
            let children = format!("{path}.");
            assignments.retain(|known, _| !known.starts_with(&children));
            let assignment = Assignment {
                origin: self.layer.origin(line),
                // An extra label's value may well be `none`.
                is_none_word: name != "extraLabels" && value.is_none_word(),
            };
            assignments.insert(path, assignment);
        };
        let mut phase_keys = Vec::new();
        match (name, &value.data) {
            ("extraLabels", _) => {
                for label in value.entries()? {
                    record(
                        format!("extraLabels.{}", label.key),
                        label.line,
                        &label.value,
                    );
                }
            }
            ("phases", Data::Map(changes)) => {
                for change in changes {
                    phase_keys.push(locate(phases_before, change)?);
                }
            }
            ("phases", Data::List(items)) => {
                record("phases".into(), line, value);
                // The kubelet's entries have other keys, so they keep the list's line.
                phase_keys.extend(items.iter().cloned().enumerate());
            }
            (name, _) => record(name.into(), line, value),
        }
        for (index, keys) in phase_keys {
            let Some(phase) = settings.phases.get(index) else {
                continue;
            };
            for Entry { key, line, value } in keys.entries()? {
                let Some(key) = PHASE.iter().map(|f| f.name).find(|n| same_word(n, key)) else {
                    continue;
                };
                if matches!((self.layer, key), (Layer::Tag(_), "units" | "commands")) {
                    let refusal = "cannot be set by a tag; use the config file";
                    return Err(KeyError::new(*line, refusal)
                        .within(key)
                        .within(&phase.name));
                }
                record(format!("phases.{}.{key}", phase.name), *line, value);
            }
        }
        Ok(())
    }
}

/// The keys directly below `section`.
fn children(section: &str) -> Vec<&'static str> {
    let below = KEYS.iter().filter_map(|key| key.name.strip_prefix(section));
    let mut names: Vec<_> = below.filter_map(|path| path.split('.').next()).collect();
    names.dedup();
    names
}

/// Where a key belongs that is valid, but indented wrongly.
fn misplaced(key: &str) -> Option<String> {
    let mut homes = KEYS.iter().filter_map(|known| {
        let parts: Vec<_> = known.name.split('.').collect();
        let depth = parts.iter().position(|part| same_word(part, key))?;
        Some(parts[..=depth].join("."))
    });
    let in_phase = || PHASE.iter().find(|field| same_word(field.name, key));
    homes
        .next()
        .or_else(|| in_phase().map(|field| format!("phases[].{}", field.name)))
}
