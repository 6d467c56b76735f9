//! Reads and writes the ConfigMaps that hold the history.

use std::collections::BTreeMap;

use lastcall_core::history::{COMPONENT, NAME_PREFIX, Patch, shard_name};
use lastcall_core::protocol::{APP_LABEL, COMPONENT_LABEL};
use serde::Deserialize;
use serde_json::json;

use super::{ApiError, Kube, Meta, list, segment};

/// One ConfigMap of the history.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Shard {
    pub metadata: Meta,
    pub data: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Written {
    metadata: Meta,
}

fn collection(namespace: &str) -> String {
    format!("/api/v1/namespaces/{}/configmaps", segment(namespace))
}

/// The history's ConfigMaps in one namespace, or else in all.
pub async fn find(kube: &Kube, namespace: Option<&str>) -> Result<Vec<Shard>, ApiError> {
    let path = namespace.map_or("/api/v1/configmaps".into(), collection);
    let selector = segment(&format!(
        "{APP_LABEL}=lastcall,{COMPONENT_LABEL}={COMPONENT}"
    ));
    let mut shards =
        list::<Shard, Shard>(kube, &format!("{path}?labelSelector={selector}")).await?;
    shards.retain(|shard| shard.metadata.name.starts_with(NAME_PREFIX));
    Ok(shards)
}

pub async fn get(kube: &Kube, namespace: &str, shard: usize) -> Result<Option<Shard>, ApiError> {
    let path = format!("{}/{}", collection(namespace), shard_name(shard));
    match kube.get(&path).await {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// Applies a patch to the ConfigMap at `version`, or creates it if there is no version. It fails with
/// 409 if someone else has written meanwhile, and otherwise returns the new version.
pub async fn write(
    kube: &Kube,
    namespace: &str,
    shard: usize,
    version: Option<&str>,
    mut patch: Patch,
) -> Result<String, ApiError> {
    let (collection, name) = (collection(namespace), shard_name(shard));
    let written: Written = if let Some(version) = version {
        let body = json!({"metadata": {"resourceVersion": version}, "data": patch});
        kube.merge(&format!("{collection}/{name}"), &body).await?
    } else {
        patch.retain(|_, value| value.is_some());
        let labels = json!({APP_LABEL: "lastcall", COMPONENT_LABEL: COMPONENT});
        let body = json!({"metadata": {"name": name, "labels": labels}, "data": patch});
        kube.post(&collection, &body).await?
    };
    Ok(written.metadata.resource_version)
}
