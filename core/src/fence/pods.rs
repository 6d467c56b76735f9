//! Which of a dead node's pods are removed, and which only leave their endpoints.
//!
//! The fence removes the pods that Kubernetes would remove for the taint, only sooner. The rest
//! would count as Ready for another minute or more, and go on getting traffic.

use jiff::Timestamp;

use crate::protocol::OUT_OF_SERVICE;

/// The fields of a pod that a fence needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub tolerations: Vec<Toleration>,
    /// The pod only shows a static pod, which no other node could run.
    pub is_mirror: bool,
    pub terminating: bool,
    /// The pod has been deleted with no grace, and only a finalizer keeps it.
    pub force_deleted: bool,
    pub ready: bool,
    pub ready_since: Option<Timestamp>,
    /// How to find the pod's replacement, if its owner makes one.
    pub lookup: Option<Lookup>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

/// The pods that can stand in for one another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lookup {
    /// A StatefulSet's pod comes back under its own name.
    Name { namespace: String, name: String },
    /// The pods of a Deployment's ReplicaSet have the same `pod-template-hash` and the same owner.
    Template {
        namespace: String,
        hash: String,
        owner: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Removal {
    /// These are deleted with no grace.
    pub delete: Vec<Pod>,
    /// These stay, and get `Ready=False`.
    pub unready: Vec<Pod>,
}

impl Removal {
    /// What is left to do about these pods, if anything.
    pub(super) fn of(pods: Vec<Pod>) -> Option<Self> {
        let left = pods.into_iter().filter(|pod| !pod.force_deleted);
        let (mut delete, mut unready): (Vec<_>, Vec<_>) = left.partition(Pod::must_go);
        unready.retain(|pod| pod.ready);
        // Nothing can replace a StatefulSet's pod until it has gone, so those go first.
        delete.sort_by_key(|pod| !matches!(pod.lookup, Some(Lookup::Name { .. })));
        (!delete.is_empty() || !unready.is_empty()).then_some(Self { delete, unready })
    }
}

impl Pod {
    fn must_go(&self) -> bool {
        let stays = self.is_mirror || self.tolerations.iter().any(Toleration::covers_the_taint);
        self.terminating || !stays
    }
}

impl Toleration {
    fn covers_the_taint(&self) -> bool {
        matches!(self.key.as_str(), "" | OUT_OF_SERVICE)
            && matches!(self.effect.as_str(), "" | "NoExecute")
            && (self.operator == "Exists" || self.value == "nodeshutdown")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_tolerates_the_taint_only_leaves_its_endpoints() {
        let fate = |key: &str, operator: &str, value: &str, effect: &str, terminating| {
            let pod = Pod {
                tolerations: vec![Toleration {
                    key: key.into(),
                    operator: operator.into(),
                    value: value.into(),
                    effect: effect.into(),
                }],
                ready: true,
                terminating,
                ..Pod::default()
            };
            Removal::of(vec![pod]).map(|removal| (removal.delete.len(), removal.unready.len()))
        };
        let (deleted, kept) = (Some((1, 0)), Some((0, 1)));
        assert_eq!(fate("", "Exists", "", "", false), kept);
        assert_eq!(fate(OUT_OF_SERVICE, "", "nodeshutdown", "", false), kept);
        assert_eq!(fate("", "Exists", "", "", true), deleted);
        assert_eq!(fate("", "Exists", "", "NoSchedule", false), deleted);
        assert_eq!(fate(OUT_OF_SERVICE, "Equal", "other", "", false), deleted);
        let unreachable = "node.kubernetes.io/unreachable";
        assert_eq!(fate(unreachable, "Exists", "", "NoExecute", false), deleted);
    }
}
