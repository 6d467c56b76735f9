//! What `metadata.managedFields` says about who wrote a field.
//!
//! The entries are most of an object's size, so they are reduced to a few facts while they are parsed.

use std::collections::BTreeMap;

use lastcall_core::protocol::{FIELD_MANAGER, OwnMarks};
use lastcall_core::selector::Labels;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Option<Vec<Entry>>")]
pub struct ManagedFields {
    /// The keys of the labels that lastcall alone manages.
    own_labels: Vec<String>,
    own_cordon: bool,
    /// The pod was created with its `nodeName`. The scheduler's binding leaves no entry.
    pub declares_node_name: bool,
}

impl ManagedFields {
    /// lastcall's marks on a Node that has these labels.
    pub fn own_marks(&self, labels: &Labels) -> OwnMarks {
        let label = |key: &String| Some((key.clone(), labels.get(key)?.clone()));
        OwnMarks {
            labels: self.own_labels.iter().filter_map(label).collect(),
            cordon: self.own_cordon,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    manager: String,
    #[serde(rename = "fieldsV1")]
    fields: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:metadata")]
    metadata: MetadataFields,
    #[serde(rename = "f:spec")]
    spec: SpecFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MetadataFields {
    #[serde(rename = "f:labels")]
    labels: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct SpecFields {
    #[serde(rename = "f:unschedulable")]
    unschedulable: Option<IgnoredAny>,
    #[serde(rename = "f:nodeName")]
    node_name: Option<IgnoredAny>,
}

impl Entry {
    fn labels(&self) -> impl Iterator<Item = &str> {
        let keys = self.fields.metadata.labels.keys();
        keys.filter_map(|key| key.strip_prefix("f:"))
    }

    fn has_cordon(&self) -> bool {
        self.fields.spec.unschedulable.is_some()
    }
}

impl From<Option<Vec<Entry>>> for ManagedFields {
    fn from(entries: Option<Vec<Entry>>) -> Self {
        let entries = entries.unwrap_or_default();
        let (own, others): (Vec<_>, Vec<_>) =
            entries.iter().partition(|e| e.manager == FIELD_MANAGER);
        let is_shared = |key: &str| others.iter().any(|e| e.labels().any(|other| other == key));
        let own_labels = own.iter().flat_map(|entry| entry.labels());
        Self {
            own_labels: own_labels
                .filter(|key| !is_shared(key))
                .map(String::from)
                .collect(),
            own_cordon: own.iter().any(|e| e.has_cordon())
                && !others.iter().any(|e| e.has_cordon()),
            declares_node_name: entries.iter().any(|e| e.fields.spec.node_name.is_some()),
        }
    }
}

#[cfg(test)]
mod tests {
    use lastcall_core::protocol::DRAINING;
    use serde_json::{Value, json};

    use super::*;

    fn entry(manager: &str, labels: &[&str], cordon: bool) -> Value {
        let labels: BTreeMap<_, _> = labels
            .iter()
            .map(|key| (format!("f:{key}"), json!({})))
            .collect();
        let spec = if cordon {
            json!({"f:unschedulable": {}})
        } else {
            json!({})
        };
        json!({"manager": manager, "fieldsV1": {"f:metadata": {"f:labels": labels}, "f:spec": spec}})
    }

    fn own(entries: &[Value]) -> (Vec<String>, bool) {
        let fields: ManagedFields = serde_json::from_value(json!(entries)).unwrap();
        (fields.own_labels, fields.own_cordon)
    }

    #[test]
    fn a_mark_is_ours_only_if_no_other_manager_shares_it() {
        let ours = entry("lastcall", &["a", "b"], true);
        assert_eq!(
            own(std::slice::from_ref(&ours)),
            (vec!["a".into(), "b".into()], true)
        );
        assert_eq!(
            own(&[ours, entry("argocd", &["a"], true)]),
            (vec!["b".into()], false)
        );
        assert_eq!(
            own(&[entry("kubectl-label", &[DRAINING], true)]),
            (vec![], false)
        );
    }

    #[test]
    fn a_client_that_gives_no_name_may_be_anyones() {
        assert_eq!(own(&[entry("unknown", &[DRAINING], true)]), (vec![], false));
    }
}
