//! Limits the fences begun in a minute, so that a cloud that is wrong about every VM does bounded harm.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::protocol::Node;
use crate::time::{Moment, Now};

pub const FENCES_A_MINUTE: usize = 10;
const MINUTE: Duration = Duration::from_mins(1);

/// Until when each recent fence counts, by its Node's UID.
#[derive(Default)]
pub struct FenceLimit(BTreeMap<String, Moment>);

impl FenceLimit {
    /// Counts a fence that has just appeared on a Node. It may be an earlier leader's.
    pub fn count_existing(&mut self, now: Now, node: &Node) {
        let Some(fence) = node.fence.get() else {
            return;
        };
        let age = Duration::try_from(now.wall.duration_since(fence.proven)).unwrap_or_default();
        if age < MINUTE {
            self.0.insert(node.uid.clone(), now.mono + MINUTE);
        }
    }

    /// Counts a fence of this Node, or says when to try again. A repeated try counts once.
    pub fn begin(&mut self, now: Moment, uid: &str) -> Result<(), Moment> {
        self.0.retain(|_, until| *until > now);
        if self.0.len() >= FENCES_A_MINUTE && !self.0.contains_key(uid) {
            return Err(self.0.values().copied().min().unwrap_or(now));
        }
        self.0.insert(uid.into(), now + MINUTE);
        Ok(())
    }
}
