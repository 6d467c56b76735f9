//! Sums up past notices by their reason and their node pool.

use std::collections::BTreeMap;

use serde::Serialize;

use super::entry::Entry;

/// Rehearsals and simulations are left out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub total: Group,
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    pub notices: usize,
    pub shortest_notice_ms: Option<u64>,
    pub median_notice_ms: Option<u64>,
    /// The notices of which it is known whether anybody noticed, and those that nobody did.
    pub measured: usize,
    pub unnoticed: usize,
    /// The longest that any one Service was dark.
    pub longest_dark_ms: u64,
}

impl Summary {
    pub fn of(entries: &[Entry]) -> Self {
        let real: Vec<_> = entries
            .iter()
            .filter(|e| !e.source.is_synthetic())
            .collect();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for entry in &real {
            let key = (&entry.reason, &entry.pool);
            groups.entry(key).or_default().push(*entry);
        }
        let named = |((reason, pool), entries): ((&String, &Option<String>), Vec<_>)| Group {
            reason: Some(reason.clone()),
            pool: pool.clone(),
            ..Group::of(&entries)
        };
        Self {
            total: Group::of(&real),
            groups: groups.into_iter().map(named).collect(),
        }
    }
}

impl Group {
    fn of(entries: &[&Entry]) -> Self {
        let mut given: Vec<_> = entries.iter().filter_map(|e| e.notice_ms).collect();
        given.sort_unstable();
        let noticed: Vec<_> = entries.iter().filter_map(|e| e.was_noticed()).collect();
        let services = entries
            .iter()
            .flat_map(|e| &e.impact)
            .flat_map(|it| &it.services);
        Self {
            reason: None,
            pool: None,
            notices: entries.len(),
            shortest_notice_ms: given.first().copied(),
            median_notice_ms: median(&given),
            measured: noticed.len(),
            unnoticed: noticed.iter().filter(|noticed| !**noticed).count(),
            longest_dark_ms: services.map(|it| it.dark_ms).max().unwrap_or(0),
        }
    }
}

fn median(sorted: &[u64]) -> Option<u64> {
    let upper = sorted.get(sorted.len() / 2)?;
    Some(upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}
