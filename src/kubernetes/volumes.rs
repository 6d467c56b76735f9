//! Finds the volume behind a PersistentVolumeClaim.

use lastcall_core::text::segment;
use serde_json::Value;

use super::client::{ApiError, Kube};

/// How the volume of the claim `namespace/name` ends in a Node's `status.volumesInUse`.
/// The result is empty for a kind of volume that is never listed there.
pub async fn volume_handle(kube: &Kube, claim: &str) -> Result<String, ApiError> {
    let (namespace, name) = claim.split_once('/').unwrap_or_default();
    let (namespace, name) = (segment(namespace), segment(name));
    let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}");
    let claim: Value = kube.get(&path).await?;
    let Some(volume) = claim["spec"]["volumeName"].as_str() else {
        return Ok(String::new());
    };
    let path = format!("/api/v1/persistentvolumes/{}", segment(volume));
    let spec = &kube.get::<Value>(&path).await?["spec"];
    let handle = spec["csi"]["volumeHandle"]
        .as_str()
        .or(spec["azureDisk"]["diskURI"].as_str());
    Ok(handle.unwrap_or_default().to_owned())
}
