//! A cluster with some of its nodes counted as lost.

use std::collections::{BTreeMap, HashMap};

use super::cluster::{Family, Node};

/// How a question treats a node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    /// The node is lost if it is draining or NotReady.
    AsIs,
    /// The node is lost.
    Removed,
    /// The node is as it was before its drain began, so its terminating endpoints count as ready.
    Spared,
    /// The node starts as it was before its drain began, and is then lost.
    Drained,
}

/// The cluster's nodes, each with its fate. A node is identified by its index in `nodes`.
pub(super) struct Scenario<'a> {
    pub nodes: &'a [Node],
    fates: Vec<Fate>,
    by_name: HashMap<&'a str, usize>,
}

/// A ready endpoint.
#[derive(Clone, Copy)]
pub(super) struct Placed<'a> {
    pub node_name: Option<&'a str>,
    /// The index of the endpoint's node, if that Node exists.
    pub node: Option<usize>,
    /// The endpoint's own zone field, which is what routing reads.
    pub zone: Option<&'a str>,
    pub hint: Option<&'a str>,
}

/// The ready endpoints of one address type.
pub(super) struct Endpoints<'a> {
    pub before: Vec<Placed<'a>>,
    /// The same endpoints, less those on lost nodes.
    pub after: Vec<Placed<'a>>,
}

impl<'a> Scenario<'a> {
    pub fn new(nodes: &'a [Node], fate: impl Fn(&Node) -> Fate) -> Self {
        Self {
            nodes,
            fates: nodes.iter().map(fate).collect(),
            by_name: nodes.iter().map(|node| &*node.name).zip(0..).collect(),
        }
    }

    pub fn index_of(&self, node: &str) -> Option<usize> {
        self.by_name.get(node).copied()
    }

    pub fn is_lost(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        match self.fates[index] {
            Fate::AsIs => !node.ready || node.draining,
            Fate::Spared => !node.ready,
            Fate::Removed | Fate::Drained => true,
        }
    }

    /// The nodes that are not lost.
    pub fn live(&self) -> impl Iterator<Item = &'a Node> {
        let live = (0..self.nodes.len()).filter(|index| !self.is_lost(*index));
        live.map(|index| &self.nodes[index])
    }

    pub fn endpoints(&self, family: &'a Family) -> Endpoints<'a> {
        let mut before = Vec::with_capacity(family.endpoints.len());
        for endpoint in family.endpoints.iter() {
            let node_name = endpoint.node.as_deref();
            let node = node_name.and_then(|name| self.index_of(name));
            let rewound =
                node.is_some_and(|n| matches!(self.fates[n], Fate::Spared | Fate::Drained));
            if !endpoint.leaving || rewound {
                before.push(Placed {
                    node_name,
                    node,
                    zone: endpoint.zone.as_deref(),
                    hint: endpoint.hint.as_deref(),
                });
            }
        }
        let stays = |placed: &Placed| !placed.node.is_some_and(|node| self.is_lost(node));
        let after = before.iter().copied().filter(stays).collect();
        Endpoints { before, after }
    }
}

/// Counts how often each key occurs.
pub(super) fn tally<K: Ord>(keys: impl IntoIterator<Item = K>) -> BTreeMap<K, usize> {
    let mut counts = BTreeMap::new();
    for key in keys {
        *counts.entry(key).or_default() += 1;
    }
    counts
}
