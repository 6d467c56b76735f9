//! What the agent has observed of its Node, its pods and the objects around them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::item::ItemKey;
use crate::pod::{Pdb, Pod, Selection};
use crate::protocol::{Node, Notice};
use crate::time::{Moment, Now};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub node: Option<Node>,
    /// The API server says that there is no such Node.
    pub node_gone: bool,
    /// The Node has existed at some time. If it never has, its name may be wrong.
    pub node_seen: bool,
    /// The pods on this node, by UID.
    pub pods: BTreeMap<String, Pod>,
    /// When the API server last said anything about the pods.
    pub pods_heard: Option<Moment>,
    /// Why the pods cannot be read at present.
    pub pods_error: Option<String>,
    /// The pods behind `Local` load-balanced Services, once the Services have been read.
    pub serving: Option<Vec<Selection>>,
    /// The PodDisruptionBudgets, if they could be read for this drain.
    pub pdbs: Option<Vec<Pdb>>,
    /// The volume handle of each claim that was looked up, or `None` where that failed.
    pub claims: BTreeMap<String, Option<String>>,
    /// One instant on the monotonic clock and on the cloud's, from the last reply that gave its time.
    pub cloud_time: Option<Now>,
    pub unit_timeouts: BTreeMap<String, Duration>,
}

impl Observed {
    pub fn notice(&self) -> Option<&Notice> {
        self.node.as_ref()?.notice.get()
    }

    /// The present on the cloud's clock, which a wrong clock on the VM cannot move.
    pub fn cloud_now(&self, now: Now) -> Now {
        self.cloud_time.map_or(now, |cloud| cloud.at(now.mono))
    }

    pub(super) fn pod_of(&self, key: &ItemKey) -> Option<&Pod> {
        match key {
            ItemKey::Pod(uid) => self.pods.get(uid),
            ItemKey::GonePod(_) | ItemKey::Task(_) => None,
        }
    }

    /// Why the cached pods may not be all that there have been since `start`.
    pub fn doubt_about_pods(&self, start: Moment) -> Option<String> {
        match &self.pods_error {
            Some(error) => Some(format!("the pods cannot be read: {error}")),
            None if !self.node_seen && self.pods.is_empty() => {
                Some("no Node of this name has been seen; check --node or NODE_NAME".into())
            }
            None if self.pods_heard.is_some_and(|heard| heard >= start) => None,
            None => Some("the API server has said nothing of the pods since the notice".into()),
        }
    }
}
