//! Reads ResourceQuotas.

use std::collections::BTreeMap;

use lastcall_core::selector::{Operator, Requirement};
use lastcall_core::workloads::{Quota, QuotaScope};
use serde::Deserialize;

use super::meta::Meta;
use super::quantity::millis;
use super::watch::Wire;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WireQuota {
    pub metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<ScopeTerm>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScopeTerm {
    scope_name: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

/// Admission enforces the status, and not the spec.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    hard: BTreeMap<String, String>,
    used: BTreeMap<String, String>,
}

impl Wire for WireQuota {
    type Api = k8s_openapi::api::core::v1::ResourceQuota;
    type View = Quota;
}

impl From<WireQuota> for Quota {
    fn from(quota: WireQuota) -> Self {
        let Status { hard, used } = quota.status;
        let room = hard.iter().filter_map(|(name, hard)| {
            let used = used.get(name).and_then(|used| millis(used)).unwrap_or(0);
            Some((full_name(name), millis(hard)?.saturating_sub(used)))
        });
        let named = quota.spec.scopes.into_iter().map(|scope_name| ScopeTerm {
            scope_name,
            operator: Operator::Exists,
            values: Vec::new(),
        });
        let terms = named.chain(quota.spec.scope_selector.match_expressions);
        Self {
            name: quota.metadata.name,
            room: room.collect(),
            scopes: terms.map(QuotaScope::from).collect(),
        }
    }
}

/// Some resources have a second, shorter name.
fn full_name(name: &str) -> String {
    match name {
        "count/pods" => "pods".into(),
        "cpu" | "memory" | "ephemeral-storage" => format!("requests.{name}"),
        _ if name.starts_with("hugepages-") => format!("requests.{name}"),
        _ => name.into(),
    }
}

impl From<ScopeTerm> for QuotaScope {
    fn from(term: ScopeTerm) -> Self {
        match term.scope_name.as_str() {
            "BestEffort" => Self::BestEffort,
            "NotBestEffort" => Self::NotBestEffort,
            "Terminating" => Self::Terminating,
            "PriorityClass" => Self::PriorityClass(Requirement {
                key: term.scope_name,
                operator: term.operator,
                values: term.values,
            }),
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use lastcall_core::workloads::WorkloadPod;
    use serde_json::{Value, json};

    use super::super::pods::WirePod;
    use super::*;

    /// Whether the quota would refuse a pod of the class `high` that requests 300m and 1Gi in all.
    fn refuses(spec: Value, hard: Value, used: Value) -> bool {
        let asks = |cpu| json!({"resources": {"requests": {"cpu": cpu, "memory": "512Mi"}}});
        let pod = json!({"spec": {
            "priorityClassName": "high",
            "containers": [asks("100m"), asks("0.2")],
            "initContainers": [asks("250m")],
        }});
        let pod = WorkloadPod::from(serde_json::from_value::<WirePod>(pod).unwrap());
        let quota = json!({"spec": spec, "status": {"hard": hard, "used": used}});
        let quota = Quota::from(serde_json::from_value::<WireQuota>(quota).unwrap());
        quota.counts(&pod.usage, &pod.priority_class) && !quota.has_room_for(&pod.usage)
    }

    #[test]
    fn a_quota_refuses_a_pod_that_exceeds_what_is_left_of_any_resource() {
        let left =
            |name: &str, hard, used| refuses(json!({}), json!({name: hard}), json!({name: used}));
        assert!(left("count/pods", "3", "3") && !left("pods", "3", "2"));
        assert!(left("cpu", "1", "701m") && !left("requests.cpu", "1", "700m"));
        assert!(left("memory", "2Gi", "1025Mi") && !left("memory", "2Gi", "1Gi"));
        assert!(!left("services", "1", "1"));
    }

    #[test]
    fn a_full_quota_refuses_only_the_pods_in_its_scopes() {
        let full = |spec| refuses(spec, json!({"pods": "0"}), json!({}));
        let class = |name| {
            let term = json!({"scopeName": "PriorityClass", "operator": "In", "values": [name]});
            json!({"scopeSelector": {"matchExpressions": [term]}})
        };
        assert!(full(class("high")) && !full(class("low")));
        assert!(full(json!({"scopes": ["NotBestEffort", "NotTerminating"]})));
        assert!(!full(json!({"scopes": ["BestEffort"]})));
    }
}
