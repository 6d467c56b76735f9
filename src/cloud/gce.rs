//! Google Cloud's metadata server, which can hold a request until a value changes.

pub mod events;

use std::collections::BTreeMap;
use std::time::Duration;

use lastcall_core::config::TAG_PREFIX;
use lastcall_core::text::segment;
use reqwest::Method;

use super::feed::word;
use super::metadata::{ImdsError, Instance, MAX_TAGS, Metadata, Reply, TIMEOUT, optional, send};

/// A connection that has died in silence hides a change for this long, and for `TIMEOUT` more.
const LONG_POLL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Gce(pub Metadata);

impl Gce {
    /// Answers once the value's ETag is not `etag`, or else with the same value after a while.
    pub async fn wait_for_change(
        &self,
        path: &str,
        etag: Option<&str>,
    ) -> Result<Reply, ImdsError> {
        let etag = segment(etag.unwrap_or("0"));
        let seconds = LONG_POLL.as_secs();
        let path = format!("{path}?wait_for_change=true&last_etag={etag}&timeout_sec={seconds}");
        self.get(&path, LONG_POLL + TIMEOUT).await
    }

    /// Reads a value that only some machine families have.
    pub async fn poll(&self, path: &str) -> Result<Option<Reply>, ImdsError> {
        match optional(self.get(path, TIMEOUT).await) {
            Err(ImdsError::Status(503, text)) if text.contains(events::NO_NOTIFICATIONS) => {
                Ok(None)
            }
            reply => reply,
        }
    }

    /// Whether the VM is stopped for host maintenance, as one with a GPU is, and not migrated.
    pub async fn stops_for_maintenance(&self) -> Result<bool, ImdsError> {
        let policy = self.poll("instance/scheduling/on-host-maintenance").await?;
        Ok(policy.is_some_and(|policy| policy.text().eq_ignore_ascii_case("TERMINATE")))
    }

    /// Attributes are read one by one, since the others hold whole scripts and credentials.
    pub async fn instance(&self) -> Result<Instance, ImdsError> {
        let name =
            word(&self.get("instance/name", TIMEOUT).await?.body).map_err(ImdsError::Malformed)?;
        // The instance's value takes the place of the project's.
        let mut tags = BTreeMap::new();
        for directory in ["project/attributes/", "instance/attributes/"] {
            let keys = self.poll(directory).await?.unwrap_or_default().text();
            for (key, tag) in keys
                .lines()
                .filter_map(|key| Some((key, tag_name(key)?)))
                .take(MAX_TAGS)
            {
                let value = self.poll(&format!("{directory}{}", segment(key))).await?;
                tags.extend(value.map(|value| (tag, value.text())));
            }
        }
        Ok(Instance {
            name,
            tags: Vec::from_iter(tags),
            ..Instance::default()
        })
    }

    async fn get(&self, path: &str, timeout: Duration) -> Result<Reply, ImdsError> {
        let request = self
            .0
            .request(Method::GET, &format!("computeMetadata/v1/{path}"));
        send(request.header("Metadata-Flavor", "Google"), timeout).await
    }
}

/// An attribute's key can have no dot, so `lastcall_ack_holdFor` stands for `lastcall.ack.holdFor`.
pub fn tag_name(key: &str) -> Option<String> {
    let name = key.replace('_', ".");
    name.to_ascii_lowercase()
        .starts_with(TAG_PREFIX)
        .then_some(name)
}
