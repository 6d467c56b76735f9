//! Releases pods from their ReplicaSets, ends such releases, and finds the pods that are released.

use http::Method;
use lastcall_core::replace::PodWrite;
use lastcall_core::text::segment;
use lastcall_core::workloads::{Failure, TEMPLATE_HASH, WorkloadPod};
use serde::de::IgnoredAny;
use serde_json::json;

use super::client::{ApiError, Kube};
use super::pods::{self, WirePod};

/// Carries out a write. A patch returns the pod as it is now.
pub async fn write(kube: &Kube, write: &PodWrite) -> Result<Option<WorkloadPod>, ApiError> {
    let (namespace, name) = (segment(&write.pod.namespace), segment(&write.pod.name));
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
    if let Some(patch) = write.to_patch() {
        let strategic = "application/strategic-merge-patch+json";
        let pod = kube.send::<WirePod>(Method::PATCH, &path, strategic, Some(&patch));
        return Ok(Some(pod.await?.into()));
    }
    let unchanged = json!({"uid": write.pod.uid, "resourceVersion": *write.resource_version});
    let options = json!({"preconditions": unchanged});
    kube.send::<IgnoredAny>(Method::DELETE, &path, "application/json", Some(&options))
        .await?;
    Ok(None)
}

/// The released pods of one node or of all. A release adds no label to select by, since some network
/// plugins cut a pod's connections when it gains one, so this reads every pod that has no template hash.
pub async fn list(kube: &Kube, node: Option<&str>) -> Result<Vec<WorkloadPod>, ApiError> {
    struct IfReleased(Option<Box<WorkloadPod>>);
    impl From<WirePod> for IfReleased {
        fn from(pod: WirePod) -> Self {
            let pod = WorkloadPod::from(pod);
            Self((pod.is_released() && pod.is_active()).then(|| Box::new(pod)))
        }
    }
    let labels = segment(&format!("!{TEMPLATE_HASH}"));
    let fields = segment(&node.map(pods::on_node).unwrap_or_default());
    let path = format!("/api/v1/pods?labelSelector={labels}&fieldSelector={fields}");
    let pods = super::list::list::<WirePod, IfReleased>(kube, &path).await?;
    Ok(pods.into_iter().filter_map(|pod| Some(*pod.0?)).collect())
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error.status {
            // A ValidatingAdmissionPolicy denies with 422 unless it says otherwise.
            Some(403 | 422) => Self::Forbidden(error.message),
            Some(409) => Self::Conflict,
            _ if error.is_not_found() => Self::Conflict,
            _ => Self::Other(error.to_string()),
        }
    }
}
