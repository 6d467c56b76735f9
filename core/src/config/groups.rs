//! Node groups: other settings for the nodes that have certain labels.

use super::codec::{Codec, read_items};
use super::error::Result;
use super::layer::{Layer, Layered};
use super::node::{Entry, Node, take};
use super::scalars::Name;
use super::warnings;
use crate::selector::Selector;

pub(super) const MAX_GROUPS: usize = 128;

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub name: String,
    pub nodes: Selector,
    line: usize,
    /// The group's own keys. A copy of all settings in each group would multiply a large config.
    entries: Vec<Entry>,
}

impl Group {
    /// The settings of this group's nodes. `base` must be the one that `read` was given.
    pub fn layered_on(&self, base: &Layered) -> Layered {
        // `read` has applied the same entries to the same base, so this cannot fail.
        base.with(Layer::Group(&self.name), &self.entries)
            .unwrap_or_else(|_| base.clone())
    }
}

/// Reads and validates the value of `nodeGroups`.
pub(super) fn read(list: &Node, base: &Layered) -> Result<Vec<Group>> {
    let mut groups = Vec::new();
    read_items(list, MAX_GROUPS, |node| {
        groups.push(read_group(node, base, &groups)?);
        Ok(())
    })?;
    Ok(groups)
}

fn read_group(node: &Node, base: &Layered, earlier: &[Group]) -> Result<Group> {
    let mut entries: Vec<_> = node.entries()?.iter().collect();
    let name = match take(&mut entries, "name") {
        Some(name) => Name::read(&name.value).map_err(|error| error.within("name"))?,
        None => format!("group-{}", earlier.len() + 1),
    };
    let nodes = take(&mut entries, "matchLabels");
    base.with(Layer::Group(&name), entries.iter().copied())?;
    let nodes = nodes.ok_or_else(|| node.error("needs `matchLabels`; {} matches all nodes"))?;
    let nodes = Selector::read(&nodes.value).map_err(|error| error.within("matchLabels"))?;
    if earlier.iter().any(|group| group.name == name) {
        return Err(node.error(format!("two groups are named {name}")));
    }
    // A group that repeats all terms of an earlier one is an error. Release 0.1 accepted every
    // other kind of shadowed group, so those get only a warning.
    if let Some(first) = shadowing(earlier, &nodes)
        && first.nodes.0.iter().all(|term| nodes.0.contains(term))
    {
        return Err(node.error(never_applies(first)));
    }
    Ok(Group {
        name,
        nodes,
        line: node.line,
        entries: entries.into_iter().cloned().collect(),
    })
}

/// One line for each group that can apply to no node.
pub(super) fn warnings(groups: &[Group]) -> Vec<String> {
    let about = |(index, group): (usize, &Group)| {
        let message = warnings::about_selector(&group.nodes)
            .or_else(|| shadowing(&groups[..index], &group.nodes).map(never_applies))?;
        Some(format!(
            "nodeGroups.{} (file, line {}): {message}",
            group.name, group.line
        ))
    };
    groups.iter().enumerate().filter_map(about).collect()
}

fn shadowing<'a>(earlier: &'a [Group], nodes: &Selector) -> Option<&'a Group> {
    earlier
        .iter()
        .find(|group| warnings::selects_all_of(&group.nodes, nodes))
}

fn never_applies(first: &Group) -> String {
    let name = &first.name;
    format!("never applies, because {name} matches all its nodes first; move it above that group")
}
