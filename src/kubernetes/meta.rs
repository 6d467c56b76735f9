//! The metadata and the conditions that all kinds of object have, as far as lastcall reads them.

use lastcall_core::config::PodAnnotation;
use lastcall_core::pod::PodAnnotations;
use lastcall_core::selector::Labels;
use lastcall_core::text::clip;
use serde::Deserialize;

use super::managed_fields::ManagedFields;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<Owner>,
    pub deletion_timestamp: Option<String>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub managed_fields: ManagedFields,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "lastcall/notice")]
    pub notice: Option<String>,
    #[serde(rename = "lastcall/ack")]
    pub ack: Option<String>,
    #[serde(rename = "lastcall/holds")]
    pub holds: Option<String>,
    #[serde(rename = "lastcall/vm")]
    pub vm: Option<String>,
    #[serde(rename = "lastcall/fence")]
    pub fence: Option<String>,
    #[serde(rename = "lastcall/events")]
    pub events: Option<String>,
    #[serde(rename = "lastcall/turn")]
    pub turn: Option<String>,
    #[serde(rename = "lastcall/released")]
    pub released: Option<String>,
    #[serde(rename = "lastcall/reason")]
    pub reason: Option<String>,
    #[serde(rename = "lastcall/deadline")]
    pub deadline: Option<String>,
    #[serde(rename = "lastcall/phase")]
    pub phase: Option<String>,
    #[serde(rename = "lastcall/stop-time")]
    pub stop_time: Option<String>,
    #[serde(rename = "lastcall/replace")]
    pub replace: Option<String>,
    #[serde(rename = "lastcall/withdraw")]
    pub withdraw: Option<String>,
    #[serde(rename = "lastcall/notify")]
    pub notify: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    pub do_not_disrupt: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    pub safe_to_evict: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<String>,
    #[serde(rename = "lastcall/waive")]
    pub waive: Option<String>,
    #[serde(rename = "lastcall/host-moved")]
    pub host_moved: Option<String>,
    #[serde(rename = "service.kubernetes.io/topology-mode")]
    pub topology_mode: Option<String>,
    #[serde(rename = "service.kubernetes.io/topology-aware-hints")]
    pub topology_hints: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    #[serde(rename = "lastTransitionTime")]
    pub last_transition_time: Option<String>,
    pub message: Option<String>,
}

impl Condition {
    pub fn affirms(&self, kind: &str) -> bool {
        self.r#type == kind && self.status.eq_ignore_ascii_case("True")
    }
}

impl Meta {
    /// A file that was written by hand may leave the namespace out.
    pub fn namespace_or_default(&self) -> &str {
        match self.namespace.as_str() {
            "" => "default",
            namespace => namespace,
        }
    }
}

impl Annotations {
    /// The names of the rules of `lastcall check` that the object's owner has waived.
    pub fn waived_rules(&self) -> Vec<String> {
        let text = clip(self.waive.as_deref().unwrap_or_default(), 400);
        let names = text.split(|c: char| c == ',' || c.is_whitespace());
        names
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect()
    }

    /// The annotations by which a pod speaks to a drain.
    pub fn for_drain(&self) -> PodAnnotations {
        let own = [
            (PodAnnotation::Phase, &self.phase),
            (PodAnnotation::StopTime, &self.stop_time),
            (PodAnnotation::Replace, &self.replace),
            (PodAnnotation::Withdraw, &self.withdraw),
            (PodAnnotation::Notify, &self.notify),
        ];
        // Anyone who can make a pod can fill these, and no valid value is long.
        let read = |(key, text): (_, &Option<String>)| Some((key, clip(text.as_deref()?, 100)));
        let is = |text: &Option<String>, value| {
            text.as_ref()
                .is_some_and(|t| t.trim().eq_ignore_ascii_case(value))
        };
        PodAnnotations {
            own: own.into_iter().filter_map(read).collect(),
            do_not_disrupt: is(&self.do_not_disrupt, "true") || is(&self.safe_to_evict, "false"),
        }
    }
}
