//! What one pool should look like, given the Nodes and the time.
//!
//! A marked node's entry should be `Down`. It goes back to `None` once the node has been unmarked
//! and Ready for `restoreAfter`. An entry that is no Node is never changed.

use std::sync::Arc;

use super::backend::Backend;
use super::last_backend;
use super::members::{Cluster, Member};
use super::pool::{AdminState, Entry, Pool};
use crate::time::Alarm;

/// The difference between a pool as it was read and as it should be.
pub struct PoolPlan<'a> {
    pub pool: &'a Arc<Pool>,
    pub changes: Vec<Change<'a>>,
    /// Whether any entry is one of the Nodes.
    pub is_ours: bool,
    /// The entries of marked nodes.
    pub marked: Vec<(&'a Member<'a>, EntryState)>,
}

/// A new admin state for the entry at `index`.
pub struct Change<'a> {
    pub index: usize,
    pub state: AdminState,
    pub member: &'a Member<'a>,
}

/// Where a marked node stands in one pool.
#[derive(PartialEq)]
pub enum EntryState {
    Down,
    GoingDown,
    /// The node stays, as the last backend of the pool or Service that `of` names.
    LastBackend {
        of: String,
    },
}

impl<'a> PoolPlan<'a> {
    /// `siblings` are the names of all pools of the same load balancer.
    pub fn new(
        cluster: &Cluster<'a>,
        pool: &'a Arc<Pool>,
        siblings: &[&str],
        alarm: &mut Alarm,
    ) -> Self {
        let backend = |entry| wanted(cluster, entry, alarm);
        let mut backends: Vec<_> = pool.entries.iter().map(backend).collect();
        last_backend::protect(cluster, &pool.name, siblings, &mut backends);

        let mut plan = Self {
            pool,
            changes: Vec::new(),
            is_ours: false,
            marked: Vec::new(),
        };
        for (index, backend) in backends.into_iter().enumerate() {
            let Some(member) = backend.member else {
                continue;
            };
            plan.is_ours = true;
            if backend.will_be_down != backend.is_down && !backend.is_postponed {
                let state = if backend.will_be_down {
                    AdminState::Down
                } else {
                    AdminState::None
                };
                plan.changes.push(Change {
                    index,
                    state,
                    member,
                });
            }
            if member.mark.is_some() {
                let state = match backend.kept_for {
                    Some(of) => EntryState::LastBackend { of },
                    None if backend.is_down => EntryState::Down,
                    None => EntryState::GoingDown,
                };
                plan.marked.push((member, state));
            }
        }
        plan
    }
}

/// What an entry's own Node calls for, before the last backend is considered.
fn wanted<'a>(cluster: &Cluster<'a>, entry: &Entry, alarm: &mut Alarm) -> Backend<'a> {
    let member = cluster.owner(entry);
    let will_be_down = match member {
        Some(member) if member.mark.is_some() => true,
        Some(member) if entry.down && member.may_return() => member
            .healthy_since
            .is_none_or(|since| !alarm.reached(since + cluster.settings.restore_after)),
        _ => entry.down,
    };
    Backend {
        member,
        is_down: entry.down,
        will_be_down,
        kept_for: None,
        is_postponed: false,
    }
}
