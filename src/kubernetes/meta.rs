//! The metadata and the conditions that all kinds of object have, as far as lastcall reads them.

use lastcall_core::selector::Labels;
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
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<String>,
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
}

impl Condition {
    pub fn affirms(&self, kind: &str) -> bool {
        self.r#type == kind && self.status.eq_ignore_ascii_case("True")
    }
}
