//! The Instance Metadata Service: Scheduled Events, their approval, and what the VM is.

mod reply;

use std::time::Duration;

use reqwest::Method;
use serde_json::json;

pub use self::reply::{parse_events, parse_instance};
use crate::cloud::azure::events::Events;
use crate::cloud::metadata::{ImdsError, Instance, Metadata, TIMEOUT, send};

const EVENTS: &str = "metadata/scheduledevents?api-version=2020-07-01";
const EVENTS_WITH_ADVISORIES: &str = "metadata/scheduledevents?api-version=2024-07-09";
/// This version is new enough to have `host.id`, and old enough to be in every cloud.
const INSTANCE: &str = "metadata/instance?api-version=2021-12-13";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventVersion {
    Documented,
    WithAdvisories,
}

#[derive(Clone)]
pub struct Imds(pub Metadata);

impl Imds {
    /// The first request on a VM switches the feature on, and may take two minutes.
    pub async fn events(&self, timeout: Duration) -> Result<Events, ImdsError> {
        self.events_in(EventVersion::Documented, timeout).await
    }

    pub async fn events_in(
        &self,
        version: EventVersion,
        timeout: Duration,
    ) -> Result<Events, ImdsError> {
        let path = match version {
            EventVersion::Documented => EVENTS,
            EventVersion::WithAdvisories => EVENTS_WITH_ADVISORIES,
        };
        let reply = send(self.request(Method::GET, path), timeout).await?;
        parse_events(&reply.body, reply.date.as_deref()).map_err(ImdsError::Malformed)
    }

    pub async fn approve(&self, event_id: &str) -> Result<(), ImdsError> {
        let body = json!({"StartRequests": [{"EventId": event_id}]});
        let request = self.request(Method::POST, EVENTS).json(&body);
        send(request, TIMEOUT).await.map(drop)
    }

    pub async fn instance(&self) -> Result<Instance, ImdsError> {
        let reply = send(self.request(Method::GET, INSTANCE), TIMEOUT).await?;
        parse_instance(&reply.body).map_err(ImdsError::Malformed)
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.0.request(method, path).header("Metadata", "true")
    }
}
