//! The codec of the phase list, with its units and commands.

use std::time::Duration;

use serde_json::{Value, json};

use super::codec::{
    Codec, Field, List, Optional, field, fill, items, read_items, record_schema, show_record,
};
use super::error::{KeyError, Result, find_key, same_word};
use super::labels::PodSelector;
use super::node::{Data, Entry, Node};
use super::scalars::{HOUR, Name, ObjectName, Priority, Time, Unit};
use super::settings::{Command, Phase};

pub const MAX_PHASES: usize = 32;
/// Units and commands are recorded in an annotation, which shares 256 KiB with all others.
pub const MAX_WORK_BYTES: usize = 16 * 1024;
const DEFAULT_TIME: Duration = Duration::from_secs(10);

pub(super) const PHASE: &[Field<Phase>] = &[
    field!("name", name: Name, "Names the phase in plans, logs and tags. Without one it is `phase-N`."),
    field!("minPriority", min_priority: Optional<Priority>, "Takes pods of this priority and above, up to the next phase's. The lowest also takes all below it."),
    field!("time", time: Time<{ 24 * HOUR }, 1>, "The phase's weight when the time left is shared between phases. The default is 10s."),
    field!("priorityClasses", priority_classes: List<ObjectName, 64>, "Takes pods of these priority classes, whatever their priority."),
    field!("namespaces", namespaces: List<ObjectName, 64>, "Takes pods of these namespaces, whatever their priority."),
    field!("selector", selector: PodSelector, "Takes pods with these labels, whatever their priority."),
    field!("units", units: List<Unit, 32>, "systemd units to stop. A name without a suffix is a `.service`."),
    field!("commands", commands: List<Command, 16>, "Programs to run."),
    field!("after", after: Time<{ 24 * HOUR }>, "The earliest that the phase starts, counted from the start of the drain."),
];

pub(super) const COMMAND: &[Field<Command>] = &[
    field!("run", run: Argv, "The program and its arguments. No shell reads them."),
    field!("undo", undo: Argv, "What to run if the VM stays."),
];

/// An entry of the kubelet's `shutdownGracePeriodByPodPriority`.
const KUBELET: &[Field<Phase>] = &[
    field!("priority", min_priority: Optional<Priority>, "The same as `minPriority`."),
    field!("shutdownGracePeriodSeconds", time: Time<{ 24 * HOUR }>, "The same as `time`."),
];

/// A list replaces the phases. A map changes some keys of the existing phases, by name.
pub(super) struct Phases;

impl Codec for Phases {
    type Value = Vec<Phase>;

    fn read(node: &Node) -> Result<Vec<Phase>> {
        let kubelet = is_kubelet_list(node);
        let mut count = 0;
        let mut phases = read_items(node, MAX_PHASES, |item| {
            count += 1;
            let blank = Phase {
                name: format!("phase-{count}"),
                time: DEFAULT_TIME,
                ..Phase::default()
            };
            if kubelet {
                fill(blank, KUBELET, item).map(from_kubelet)
            } else {
                fill(blank, PHASE, item)
            }
        })?;
        check(&phases, |index| items(node).get(index).unwrap_or(node).line)?;
        if kubelet {
            // The kubelet stops the lowest first, in whatever order they are listed.
            phases.sort_by_key(|phase| phase.min_priority);
        }
        Ok(phases)
    }

    fn apply(phases: &mut Vec<Phase>, node: &Node) -> Result<()> {
        let Data::Map(changes) = &node.data else {
            *phases = Self::read(node)?;
            return Ok(());
        };
        for change in changes {
            let (index, keys) = locate(phases, change)?;
            let phase = &mut phases[index];
            *phase = fill(phase.clone(), PHASE, &keys).map_err(|f| f.within(&phase.name))?;
        }
        check(phases, |_| node.line)
    }

    fn show(phases: &Vec<Phase>) -> Value {
        phases.iter().map(|p| show_record(p, PHASE)).collect()
    }

    fn schema() -> Value {
        let phase = json!({"$ref": "#/definitions/phase"});
        json!({"anyOf": [
            {"type": "array", "minItems": 1, "maxItems": MAX_PHASES, "items": phase},
            kubelet_schema(),
            {"type": "object", "additionalProperties": phase},
        ]})
    }
}

/// The phase that `change` names, as `NAME` or `NAME.key`, and the keys to set in it.
pub(super) fn locate(phases: &[Phase], change: &Entry) -> Result<(usize, Node)> {
    let (name, keys) = match change.key.split_once('.') {
        Some((name, key)) => (name, Node::nested(key, change.value.clone())),
        None => (change.key.as_str(), change.value.clone()),
    };
    let names: Vec<_> = phases.iter().map(|phase| phase.name.as_str()).collect();
    let index = find_key(name, change.line, &names).map_err(|error| {
        let hint = "a map changes phases by name, and new phases need a list";
        error.with_hint(hint)
    })?;
    Ok((index, keys))
}

pub(super) fn kubelet_schema() -> Value {
    json!({"type": "array", "minItems": 1, "maxItems": MAX_PHASES, "items": record_schema(KUBELET)})
}

/// Whether `node` is a list with the kubelet's keys and none of a phase's own.
pub(super) fn is_kubelet_list(node: &Node) -> bool {
    let has = |fields: &[Field<Phase>]| {
        let mut entries = items(node).iter().flat_map(|i| i.entries().unwrap_or(&[]));
        entries.any(|entry| fields.iter().any(|field| same_word(field.name, &entry.key)))
    };
    matches!(node.data, Data::List(_)) && has(KUBELET) && !has(PHASE)
}

fn from_kubelet(entry: Phase) -> Phase {
    let priority = entry.min_priority.unwrap_or(0);
    Phase {
        name: format!("priority-{priority}"),
        min_priority: Some(priority),
        // The kubelet allows 0 seconds, but a phase needs a weight above zero.
        time: entry.time.max(Duration::from_secs(1)),
        ..entry
    }
}

/// Checks the list as a whole. `line` gives the line of the phase with that index.
fn check(phases: &[Phase], line: impl Fn(usize) -> usize) -> Result<()> {
    if phases.is_empty() {
        let message = "needs at least one phase; remove the key to keep the defaults";
        return Err(KeyError::new(line(0), message));
    }
    let mut work = 0;
    for (index, phase) in phases.iter().enumerate() {
        let error = |message| Err(KeyError::new(line(index), message));
        for earlier in &phases[..index] {
            if let Some(priority) = phase.min_priority
                && earlier.min_priority == Some(priority)
            {
                return error(format!("two phases have the priority {priority}"));
            }
            if same_word(&earlier.name, &phase.name) {
                return error(format!("two phases are named {}", phase.name));
            }
        }
        let arguments = phase.commands.iter().flat_map(|c| [&c.run, &c.undo]);
        let texts = arguments.flatten().chain(&phase.units);
        work += texts.map(|t| json!(t).to_string().len()).sum::<usize>();
        if work > MAX_WORK_BYTES {
            let kib = MAX_WORK_BYTES / 1024;
            return error(format!(
                "units and commands take more than {kib} KiB; move long commands into scripts"
            ));
        }
    }
    Ok(())
}

impl Codec for Command {
    type Value = Self;

    fn read(node: &Node) -> Result<Self> {
        let blank = Self {
            run: Vec::new(),
            undo: Vec::new(),
        };
        let command = match &node.data {
            Data::Text(line) => {
                let argv = as_argv(line);
                return Err(node.error(format!("a command is a map; write {{run: {argv}}}")));
            }
            Data::List(_) => Self {
                run: Argv::read(node)?,
                ..blank
            },
            // YAML makes a map of a command line that holds `: `, as an HTTP header does.
            Data::Map(entries)
                if let [only] = entries.as_slice()
                    && only.key.contains(' ') =>
            {
                let argv = as_argv(&only.key);
                return Err(node.error(format!("a command is a map; write {{run: {argv}}}")));
            }
            _ => fill(blank, COMMAND, node)?,
        };
        if command.run.is_empty() {
            return Err(node.error("needs `run: [program, argument, ...]`"));
        }
        Ok(command)
    }

    fn show(command: &Self) -> Value {
        show_record(command, COMMAND)
    }

    fn schema() -> Value {
        let mut schema = record_schema(COMMAND);
        schema["required"] = json!(["run"]);
        schema
    }
}

/// A program and its arguments.
struct Argv;

impl Argv {
    const MAX: usize = 64;
}

impl Codec for Argv {
    type Value = Vec<String>;

    fn read(node: &Node) -> Result<Vec<String>> {
        if let Data::Text(line) = &node.data {
            let argv = as_argv(line);
            return Err(node.error(format!("no shell reads this; write it as a list: {argv}")));
        }
        let argv = read_items(node, Self::MAX, |item| match &item.data {
            Data::Text(text) if !text.contains('\0') => Ok(text.clone()),
            Data::Text(_) => Err(item.error("an argument cannot hold a NUL character")),
            _ => Err(item.expected("an argument, in quotes if need be")),
        })?;
        match argv.as_slice() {
            [program, ..] if program.trim().is_empty() => Err(node.error("names no program")),
            // A path may have spaces, but `[nginx -s quit]` is a list whose commas were forgotten.
            [line] if line.contains(' ') && (!line.starts_with('/') || line.contains(" -")) => {
                let argv = as_argv(line);
                Err(node.error(format!("each argument is an item of its own: {argv}")))
            }
            _ => Ok(argv),
        }
    }

    fn show(argv: &Vec<String>) -> Value {
        json!(argv)
    }

    fn schema() -> Value {
        let argument = json!({"type": ["string", "number", "boolean"]});
        json!({"type": "array", "maxItems": Self::MAX, "items": argument})
    }
}

/// The shape of the list that does what a shell would do with `line`. The line itself is not
/// repeated, because its arguments may hold a password.
fn as_argv(line: &str) -> &'static str {
    let line = line.trim();
    let assigns = line
        .split(' ')
        .next()
        .is_some_and(|word| word.contains('='));
    if assigns || line.contains(|c| "|&;<>()$`\\\"'*?[#~\n".contains(c)) {
        "[/bin/sh, -c, 'the whole line']"
    } else {
        "[program, argument, ...]"
    }
}
