//! The config that the chart installed, for commands that are run from outside the cluster.

use std::collections::BTreeMap;

use lastcall_core::history;
use lastcall_core::protocol::{APP_LABEL, COMPONENT_LABEL};
use serde::Deserialize;

use super::{ApiError, Kube, Meta, list, segment};

/// The config file in the chart's ConfigMap, not yet parsed.
pub struct InstalledConfig {
    pub namespace: String,
    /// The name to use in messages: `ConfigMap NAMESPACE/NAME`.
    pub name: String,
    pub text: String,
}

/// The fields of a ConfigMap that lastcall reads.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireConfigMap {
    metadata: Meta,
    data: BTreeMap<String, String>,
}

impl WireConfigMap {
    /// The config, if this ConfigMap is the chart's.
    pub fn into_installed(mut self) -> Option<InstalledConfig> {
        let meta = self.metadata;
        meta.labels
            .get(APP_LABEL)
            .filter(|app| *app == "lastcall")?;
        // The controller may write the history, and must not be able to pass that off as the config.
        if meta.name.starts_with(history::NAME_PREFIX) {
            return None;
        }
        Some(InstalledConfig {
            name: format!("ConfigMap {}/{}", meta.namespace, meta.name),
            namespace: meta.namespace,
            text: self.data.remove("config.yaml")?,
        })
    }
}

/// Looks for the chart's ConfigMap in all namespaces. A cluster has one installation at most, since
/// the chart's names are fixed.
pub async fn find(kube: &Kube) -> Result<Option<InstalledConfig>, ApiError> {
    let selector = segment(&format!(
        "{APP_LABEL}=lastcall,{COMPONENT_LABEL}!={}",
        history::COMPONENT
    ));
    let path = format!("/api/v1/configmaps?labelSelector={selector}");
    let maps = list::<WireConfigMap, WireConfigMap>(kube, &path).await?;
    Ok(maps.into_iter().find_map(WireConfigMap::into_installed))
}
