//! Lays a file, a node group or a tag over the settings so far, and remembers who set what.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::codec::Field;
use super::error::{Fault, Result, find_key, same_word};
use super::keys::{KEYS, KUBELET_KEY};
use super::labels::check_extra_labels;
use super::phases::{PHASE, locate};
use super::settings::{Phase, Settings};
use super::yaml::{Data, Entry, Node};

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "layer", rename_all = "camelCase")]
pub enum Origin {
    Default,
    File { line: usize },
    NodeGroup { name: String, line: usize },
    Tag { name: String },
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

    /// The keys that the caller has taken out, which a typo may still be nearest to.
    fn own_keys(self) -> &'static [&'static str] {
        match self {
            Self::File => &["nodeGroups"],
            Self::Group(_) => &["name", "matchLabels"],
            Self::Tag(_) => &[],
        }
    }

    fn refusal(self, key: &str) -> Option<&'static str> {
        match (self, key) {
            (Self::File, _) => None,
            (_, "loadBalancer") => {
                Some("is one for the whole cluster; set it at the top of the config file")
            }
            (Self::Tag(_), "webhooks") => Some("cannot be set by a tag; use the config file"),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Layered {
    pub settings: Settings,
    /// By path. A path that is missing has its parent's origin.
    origins: BTreeMap<String, Origin>,
}

impl Layered {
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

    /// Whoever can tag a VM need not be root on it, so a tag can neither add nor drop what runs.
    fn keep_work_of(&mut self, before: &Self) -> Result<()> {
        let has_work = |phase: &&Phase| !phase.units.is_empty() || !phase.commands.is_empty();
        let mut position = 0;
        let mut expected = self.settings.phases.clone();
        for phase in &mut expected {
            (phase.units, phase.commands) = Default::default();
        }
        for old in before.settings.phases.iter().filter(has_work) {
            let later = &expected[position..];
            let Some(offset) = later.iter().position(|p| same_word(&p.name, &old.name)) else {
                let name = &old.name;
                return Err(Fault::new(
                    0,
                    format!("a tag cannot drop or reorder the units and commands of phase {name}"),
                ));
            };
            let new = &mut expected[position + offset];
            (new.units, new.commands) = (old.units.clone(), old.commands.clone());
            for key in ["units", "commands"] {
                let origin = before.origin(&format!("phases.{}.{key}", old.name));
                (self.origins).insert(format!("phases.{}.{key}", new.name), origin);
            }
            position += offset + 1;
        }
        self.settings.phases = expected;
        Ok(())
    }

    fn origin(&self, mut path: &str) -> Origin {
        loop {
            match (self.origins.get(path), path.rsplit_once('.')) {
                (Some(origin), _) => return origin.clone(),
                (None, Some((parent, _))) => path = parent,
                (None, None) => return Origin::Default,
            }
        }
    }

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

struct Walk<'a> {
    result: Layered,
    layer: Layer<'a>,
    seen: Vec<String>,
}

impl Walk<'_> {
    /// `section` is empty or ends in a dot. `key` may hold dots itself.
    fn visit(&mut self, section: &str, key: &str, line: usize, value: &Node) -> Result<()> {
        let (head, rest) = key
            .split_once('.')
            .map_or((key, None), |(a, b)| (a, Some(b)));
        let name = (self.resolve(section, head, line))
            .map_err(|fault| fault.within(section.trim_end_matches('.')))?;
        let path = format!("{section}{name}");
        if let Some(refusal) = self.layer.refusal(&path) {
            return Err(Fault::new(line, refusal).within(&path));
        }
        if let Some(field) = KEYS.iter().find(|field| field.name == path) {
            return (self.set(field, rest, line, value)).map_err(|fault| fault.within(&path));
        }
        let section = format!("{path}.");
        if let Some(rest) = rest {
            return self.visit(&section, rest, line, value);
        }
        let entries = value.entries().map_err(|_| {
            let keys = children(&section).join(", ");
            (value.expected(&format!("a map with any of {keys}"))).within(&path)
        })?;
        (entries.iter()).try_for_each(|e| self.visit(&section, &e.key, e.line, &e.value))
    }

    fn resolve(&self, section: &str, key: &str, line: usize) -> Result<&'static str> {
        let mut valid = children(section);
        if section.is_empty() {
            valid.push(KUBELET_KEY);
            valid.extend(self.layer.own_keys());
        }
        match find_key(key, line, &valid).map(|index| valid[index]) {
            Ok(KUBELET_KEY) => Ok("phases"),
            Ok(own) if self.layer.own_keys().contains(&own) => {
                Err(Fault::new(line, "is set twice, or with a dot").within(own))
            }
            Ok(name) => Ok(name),
            Err(fault) => Err(match misplaced(key) {
                Some(home) => Fault::new(line, format!("misplaced key; did you mean `{home}`?"))
                    .within(key.trim()),
                None => fault,
            }),
        }
    }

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
            Some(_) => return Err(Fault::new(line, "has no keys of its own; set it whole")),
        };
        if self.seen.contains(&whole) {
            return Err(Fault::new(line, "is set twice"));
        }
        self.seen.push(whole);
        let Layered { settings, origins } = &mut self.result;
        // A list with every item commented out names nothing.
        if value.is_null() && (field.get)(settings).is_array() {
            return Ok(());
        }
        let phases_before = settings.phases.clone();
        (field.set)(settings, &value)?;
        check_extra_labels(&settings.extra_labels, &value)?;
        let mut record = |path: String, line| {
            origins.retain(|known, _| {
                !known
                    .strip_prefix(&path)
                    .is_some_and(|r| r.starts_with('.'))
            });
            origins.insert(path, self.layer.origin(line));
        };
        let mut phase_keys = Vec::new();
        match (field.name, &value.data) {
            ("extraLabels", _) => {
                for label in value.entries()? {
                    record(format!("extraLabels.{}", label.key), label.line);
                }
            }
            ("phases", Data::Map(changes)) => {
                for change in changes {
                    let (index, keys) = locate(&phases_before, change)?;
                    phase_keys.push((index, keys));
                }
            }
            ("phases", Data::List(items)) => {
                record("phases".into(), line);
                // The kubelet's entries have other keys, so they keep the list's line.
                phase_keys.extend(items.iter().cloned().enumerate());
            }
            (name, _) => record(name.into(), line),
        }
        for (index, keys) in phase_keys {
            let Some(phase) = settings.phases.get(index) else {
                continue;
            };
            for Entry { key, line, .. } in keys.entries()? {
                let Some(key) = PHASE.iter().map(|f| f.name).find(|n| same_word(n, key)) else {
                    continue;
                };
                if matches!((self.layer, key), (Layer::Tag(_), "units" | "commands")) {
                    let refusal = "cannot be set by a tag; use the config file";
                    return Err(Fault::new(*line, refusal).within(key).within(&phase.name));
                }
                record(format!("phases.{}.{key}", phase.name), *line);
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
    (homes.next()).or_else(|| in_phase().map(|field| format!("phases[].{}", field.name)))
}
