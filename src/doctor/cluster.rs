//! Gathers facts from the API server, and changes nothing there.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use lastcall_core::config::{LoadBalancerMode, RecoveryMode, Settings};
use lastcall_core::protocol::{self, Marks, Node, Notice, Reason, Source};
use lastcall_core::text::segment;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::facts::{ApiFacts, ClusterFacts};
use crate::kubernetes::{Kube, nodes};

/// The verb, resource and subresource of each request that a drain cannot do without.
const NEEDED: [(&str, &str, &str); 12] = [
    ("get", "nodes", ""),
    ("list", "nodes", ""),
    ("watch", "nodes", ""),
    ("patch", "nodes", ""),
    ("list", "pods", ""),
    ("watch", "pods", ""),
    ("delete", "pods", ""),
    ("create", "pods", "eviction"),
    ("patch", "pods", "status"),
    ("list", "services", ""),
    ("watch", "services", ""),
    ("create", "events", ""),
];
/// A leader renews its Lease well within this time.
const RENEWAL_WAIT: Duration = Duration::from_secs(4);

/// Checks the Node called `name`, this identity's rights, and the controller in `namespace`.
pub async fn gather(kube: &Kube, name: &str, namespace: &str, settings: &Settings) -> ClusterFacts {
    let node = match nodes::get(kube, name).await {
        Ok(node) => Some(node),
        Err(error) if error.is_not_found() => {
            return ClusterFacts::NoSuchNode { name: name.into() };
        }
        Err(error) if error.is(403) => None,
        Err(error) => {
            return ClusterFacts::Unreachable {
                why: error.to_string(),
            };
        }
    };
    let (denied, controller, kured) = tokio::join!(
        denied(kube, name),
        leader(kube, namespace),
        has_kured(kube, name)
    );
    let (mark_refusal, label_refusal) = match &node {
        Some(node) if !denied.iter().any(|d| d == "patch nodes") => {
            refusals(kube, node, settings).await
        }
        _ => (None, None),
    };
    let uses_azure = settings.load_balancer.mode == LoadBalancerMode::AdminState;
    let fences = settings.recovery.mode == RecoveryMode::Fence;
    // Only the controller has the Azure identity, so it checks that and says on its Lease what it found.
    let lease = if uses_azure || fences {
        kube.get(&lease_path(namespace)).await.unwrap_or_default()
    } else {
        Value::Null
    };
    let reported = |key: &str| {
        let text = lease["metadata"]["annotations"][key].as_str();
        text.unwrap_or_default().lines().map(String::from).collect()
    };
    ClusterFacts::Reached(Box::new(ApiFacts {
        node,
        denied,
        mark_refusal,
        controller,
        label_refusal,
        azure_problems: reported(protocol::AZURE_PROBLEMS),
        fence_problems: reported(protocol::FENCE_PROBLEMS),
        kured,
    }))
}

/// Counts the Nodes of the cluster, by listing one and reading how many remain.
pub async fn size(kube: &Kube) -> Option<u64> {
    let page: Value = kube.get("/api/v1/nodes?limit=1").await.ok()?;
    let rest = page["metadata"]["remainingItemCount"].as_u64();
    Some(rest.unwrap_or(0).saturating_add(1))
}

/// Lists the needed requests that RBAC denies. A review that fails counts as allowed.
async fn denied(kube: &Kube, node: &str) -> Vec<String> {
    let denial = async |(verb, resource, subresource): (&str, &str, &str)| {
        let mut what = json!({"verb": verb, "resource": resource, "subresource": subresource});
        // A kubelet's identity is allowed only what names its node.
        match (resource, verb) {
            ("nodes", _) => what["name"] = node.into(),
            ("pods", "list" | "watch") => {
                what["fieldSelector"] = json!({"rawSelector": format!("spec.nodeName={node}")});
            }
            _ => {}
        }
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let review = json!({"spec": {"resourceAttributes": what}});
        let reply: Value = kube.post(path, &review).await.ok()?;
        let action = format!("{verb} {resource}/{subresource}");
        (reply["status"]["allowed"] == false).then(|| action.trim_end_matches('/').to_owned())
    };
    let answers = join_all(NEEDED.map(denial)).await;
    answers.into_iter().flatten().collect()
}

/// Why admission refuses a mark that the config asks for, and why it refuses even the draining label.
async fn refusals(
    kube: &Kube,
    node: &Node,
    settings: &Settings,
) -> (Option<String>, Option<String>) {
    let plain = Marks {
        cordon: true,
        ..Marks::default()
    };
    let Some(why) = try_mark(kube, node, &settings.marks()).await else {
        return (None, None);
    };
    let without_labels = Marks {
        no_labels: true,
        ..plain.clone()
    };
    if try_mark(kube, node, &plain).await.is_some()
        && try_mark(kube, node, &without_labels).await.is_none()
    {
        return (None, Some(why));
    }
    (Some(why), None)
}

/// Sends the patch that marks the Node as a dry run, since admission judges only writes. Returns
/// the refusal, if there is one.
async fn try_mark(kube: &Kube, node: &Node, marks: &Marks) -> Option<String> {
    let notice = Notice::new(
        "doctor".into(),
        Source::Simulation,
        Reason::SpotEviction,
        Timestamp::now(),
    );
    let patch = protocol::mark(node, notice, marks)?.to_patch();
    let path = format!("/api/v1/nodes/{}?dryRun=All", segment(&node.name));
    let error = kube.merge::<IgnoredAny>(&path, &patch).await.err()?;
    error.is_refusal().then_some(error.message)
}

fn lease_path(namespace: &str) -> String {
    let namespace = segment(namespace);
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/lastcall-controller")
}

/// Finds the controller's leader, or why there is none. Returns `None` if the Lease cannot be read.
async fn leader(kube: &Kube, namespace: &str) -> Option<Result<String, String>> {
    let path = lease_path(namespace);
    let read = async || match kube.get::<Value>(&path).await {
        Ok(mut lease) => Some(lease.get_mut("spec").map(Value::take).unwrap_or_default()),
        Err(error) => error.is_not_found().then_some(Value::Null),
    };
    let holder = |lease: &Value| {
        let holder = lease["holderIdentity"].as_str();
        holder.filter(|name| !name.is_empty()).map(str::to_owned)
    };

    let first = read().await?;
    let renewed = first["renewTime"]
        .as_str()
        .and_then(|time| time.parse::<Timestamp>().ok());
    let age = renewed.map(|time| Timestamp::now().duration_since(time).abs());
    if let Some(holder) = holder(&first)
        && age.is_some_and(|age| age < SignedDuration::from_secs(10))
    {
        return Some(Ok(holder));
    }
    if first.is_null() {
        return Some(Err(format!(
            "the namespace {namespace} has no Lease lastcall-controller"
        )));
    }
    // The Lease looks stale, but a clock may be wrong or a handover under way. A renewal proves
    // that there is a leader in either case.
    tokio::time::sleep(RENEWAL_WAIT).await;
    let second = read().await?;
    let leader = holder(&second).filter(|_| second["renewTime"] != first["renewTime"]);
    Some(leader.ok_or_else(|| format!("nobody renews the Lease {namespace}/lastcall-controller")))
}

async fn has_kured(kube: &Kube, node: &str) -> bool {
    let fields = segment(&format!("spec.nodeName={node}"));
    // kured's chart uses the first label, and its plain manifest the second.
    for labels in ["app.kubernetes.io/name=kured", "name=kured"].map(segment) {
        let path =
            format!("/api/v1/pods?resourceVersion=0&fieldSelector={fields}&labelSelector={labels}");
        let pods = kube.get::<Value>(&path).await;
        if pods.is_ok_and(|list| list["items"][0].is_object()) {
            return true;
        }
    }
    false
}
