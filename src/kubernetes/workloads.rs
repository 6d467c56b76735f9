//! Reads Deployments and StatefulSets.

use lastcall_core::selector::Selector;
use lastcall_core::workloads::{Strategy, Workload, WorkloadId, WorkloadKind};
use serde::Deserialize;
use serde_json::Value;

use super::meta::{Condition, Meta};
use super::watch::Wire;
use super::{intern, scheduling};

#[derive(Deserialize)]
pub struct WireDeployment(WireWorkload);

#[derive(Deserialize)]
pub struct WireStatefulSet(WireWorkload);

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireWorkload {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: Option<u32>,
    selector: Selector,
    strategy: WireStrategy,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStrategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

/// Each value is a number of pods or a percentage.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: Value,
    max_unavailable: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: scheduling::Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

impl Wire for WireDeployment {
    type Api = k8s_openapi::api::apps::v1::Deployment;
    type View = Workload;
}

impl Wire for WireStatefulSet {
    type Api = k8s_openapi::api::apps::v1::StatefulSet;
    type View = Workload;
}

impl From<WireDeployment> for Workload {
    fn from(WireDeployment(wire): WireDeployment) -> Self {
        let replicas = wire.spec.replicas.unwrap_or(1);
        let update = &wire.spec.strategy.rolling_update;
        let strategy = if wire.spec.strategy.r#type.eq_ignore_ascii_case("Recreate") {
            Strategy::Recreate
        } else {
            Strategy::Rolling {
                max_surge: pods(&update.max_surge, replicas).ceil() as u32,
                max_unavailable: pods(&update.max_unavailable, replicas).floor() as u32,
            }
        };
        wire.into_workload(WorkloadKind::Deployment, strategy)
    }
}

impl From<WireStatefulSet> for Workload {
    fn from(WireStatefulSet(wire): WireStatefulSet) -> Self {
        let one_at_a_time = Strategy::Rolling {
            max_surge: 0,
            max_unavailable: 1,
        };
        wire.into_workload(WorkloadKind::StatefulSet, one_at_a_time)
    }
}

/// A number of pods or a percentage of `replicas`, before rounding. The default is 25%.
fn pods(value: &Value, replicas: u32) -> f64 {
    let text = value.as_str().unwrap_or("25%");
    let percent = text.strip_suffix('%').and_then(|n| n.parse::<f64>().ok());
    let share = percent.map(|percent| percent * f64::from(replicas) / 100.0);
    value
        .as_f64()
        .or(share)
        .or(text.parse().ok())
        .unwrap_or(0.0)
}

impl WireWorkload {
    fn into_workload(self, kind: WorkloadKind, strategy: Strategy) -> Workload {
        let is_deleted = self.metadata.deletion_timestamp.is_some();
        let mut conditions = self.status.conditions.iter();
        Workload {
            pins_node: self.spec.template.spec.names_one_node(),
            needs: self.spec.template.spec.into_node_needs(),
            cannot_create_pods: conditions.any(|it| it.affirms("ReplicaFailure")),
            id: WorkloadId {
                namespace: intern::name(&self.metadata.namespace),
                kind,
                name: self.metadata.name,
            },
            selector: self.spec.selector,
            replicas: if is_deleted {
                0
            } else {
                self.spec.replicas.unwrap_or(1)
            },
            strategy,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(spec: Value) -> Workload {
        let wire: WireDeployment = serde_json::from_value(json!({"spec": spec})).unwrap();
        wire.into()
    }

    #[test]
    fn a_surge_is_rounded_up_and_unavailable_pods_down() {
        let rolling = |replicas: u32, update: Value| {
            let spec = json!({"replicas": replicas, "strategy": {"rollingUpdate": update}});
            match deployment(spec).strategy {
                Strategy::Rolling {
                    max_surge,
                    max_unavailable,
                } => (max_surge, max_unavailable),
                Strategy::Recreate => panic!("not rolling"),
            }
        };
        assert_eq!(rolling(1, json!({})), (1, 0));
        assert_eq!(rolling(10, json!({})), (3, 2));
        assert_eq!(
            rolling(10, json!({"maxSurge": "0%", "maxUnavailable": 4})),
            (0, 4)
        );
    }

    #[test]
    fn a_template_pins_its_pods_only_if_it_names_a_single_node() {
        let pins = |spec: Value| deployment(json!({"template": {"spec": spec}})).pins_node;
        let among = |nodes: &[&str]| {
            let wanted =
                json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes});
            let required = json!({"nodeSelectorTerms": [{"matchExpressions": [wanted]}]});
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})
        };
        assert!(pins(json!({"nodeName": "a"})));
        assert!(pins(
            json!({"nodeSelector": {"kubernetes.io/hostname": "a"}})
        ));
        assert!(pins(among(&["a"])));
        assert!(!pins(among(&["a", "b"])));
        assert!(!pins(json!({"nodeSelector": {"pool": "spot"}})));
    }
}
