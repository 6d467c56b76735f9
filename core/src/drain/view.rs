//! What the agent knows of its surroundings.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Budget, Moment, Pod, Selection};
use crate::protocol::{Node, Notice};

#[derive(Clone, Debug, Default)]
pub struct View {
    pub node: Option<Node>,
    /// The API server says that there is no such Node.
    pub node_gone: bool,
    /// The Node has existed at some time. If not, its name may be wrong.
    pub node_seen: bool,
    /// By UID.
    pub pods: BTreeMap<String, Pod>,
    /// When the pods were last known to be current.
    pub pods_heard: Option<Moment>,
    pub pods_fault: Option<String>,
    /// Absent until the Services have been read.
    pub serving: Option<Vec<Selection>>,
    /// Absent unless they could be read for this drain.
    pub budgets: Option<Vec<Budget>>,
    /// The volume handle of each claim asked about, where it could be read.
    pub claims: BTreeMap<String, Option<String>>,
    pub unit_timeouts: BTreeMap<String, Duration>,
}

impl View {
    pub fn notice(&self) -> Option<&Notice> {
        self.node.as_ref()?.notice.get()
    }

    /// While the Services are unknown any pod may be serving, and a short wait is the cheaper error.
    pub fn may_be_serving(&self, pod: &Pod) -> bool {
        (self.serving.as_ref()).is_none_or(|all| all.iter().any(|service| service.covers(pod)))
    }

    /// A name shared by the pods whose evictions may collide on one budget.
    pub fn pace_group(&self, pod: &Pod) -> Option<String> {
        let name = match &self.budgets {
            Some(budgets) => &budgets.iter().find(|b| b.pods.covers(pod))?.name,
            None => &pod.workload,
        };
        Some(format!("{}/{name}", pod.namespace))
    }

    /// Why the cached pods may not be all that there have been since `start`.
    pub fn doubt_about_pods(&self, start: Moment) -> Option<String> {
        match &self.pods_fault {
            Some(fault) => Some(format!("the pods cannot be read: {fault}")),
            None if !self.node_seen && self.pods.is_empty() => {
                Some("no Node of this name has been seen; check --node or NODE_NAME".into())
            }
            None if self.pods_heard.is_some_and(|heard| heard >= start) => None,
            None => Some("the API server has said nothing of the pods since the notice".into()),
        }
    }
}
