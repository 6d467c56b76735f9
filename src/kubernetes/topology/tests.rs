//! How Nodes and Services are read for the topology rules.

use serde_json::{Value, json};

use super::*;

fn node(metadata: Value) -> Node {
    let wire = serde_json::from_value::<WireNode>(json!({"metadata": metadata}));
    wire.unwrap().into()
}

#[test]
fn a_host_id_is_stale_until_it_changes_after_a_move() {
    let host = |moved: Option<&str>| {
        let annotations = json!({lastcall_core::protocol::HOST_MOVED: moved});
        node(json!({"labels": {HOST_ID: "h2"}, "annotations": annotations})).host
    };
    let known = Host::Known("h2".into());
    assert_eq!(host(None), known);
    assert_eq!(host(Some(r#"{"hostId": "h1", "eventId": "e"}"#)), known);
    assert_eq!(
        host(Some(r#"{"hostId": "h2", "eventId": "e"}"#)),
        Host::Stale
    );
    assert_eq!(host(Some("moved?")), Host::Stale);
}

#[test]
fn roles_spot_and_draining_come_from_labels() {
    let labelled = |key: &str, value: &str| node(json!({"labels": {key: value}}));
    assert!(labelled("node-role.kubernetes.io/master", "").control_plane);
    assert!(labelled("kubernetes.azure.com/scalesetpriority", "spot").spot);
    assert!(!labelled("karpenter.sh/capacity-type", "on-demand").spot);
    assert!(labelled(DRAINING, "reboot").draining);
    assert_eq!(labelled("topology.kubernetes.io/zone", "").zone, None);
}

#[test]
fn the_older_annotation_wins_and_then_the_newer() {
    let routing = |old: Option<&str>, new: Option<&str>| {
        let annotations = json!({
            "service.kubernetes.io/topology-aware-hints": old,
            "service.kubernetes.io/topology-mode": new,
        });
        let spec = json!({"trafficDistribution": "PreferClose"});
        let wire = json!({"metadata": {"annotations": annotations}, "spec": spec});
        Service::from(serde_json::from_value::<WireService>(wire).unwrap()).routing
    };
    assert_eq!(routing(Some("auto"), None), Routing::Auto);
    assert_eq!(routing(None, Some("Auto")), Routing::Auto);
    assert_eq!(routing(Some("Disabled"), Some("Auto")), Routing::SameZone);
}

#[test]
fn another_drainers_taint_means_draining() {
    let tainted = |key: &str| {
        let wire = json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
        Node::from(serde_json::from_value::<WireNode>(wire).unwrap()).draining
    };
    for key in [
        "karpenter.sh/disruption",
        "karpenter.sh/disrupted",
        DRAINING,
    ] {
        assert!(tainted(key), "{key}");
    }
    assert!(!tainted("example.com/gpu"));
}
