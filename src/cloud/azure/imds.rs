//! The Instance Metadata Service: Scheduled Events, their approval, and what the VM is.

mod reply;

use std::time::Duration;

use lastcall_core::text::{causes, clip, span};
use reqwest::{Method, Url, header};
use serde_json::json;

pub use self::reply::{Instance, MAX_REPLY_BYTES, parse_events, parse_instance};
use crate::cloud::azure::events::Events;

pub const DEFAULT_URL: &str = "http://169.254.169.254";
const EVENTS: &str = "metadata/scheduledevents?api-version=2020-07-01";
const EVENTS_WITH_ADVISORIES: &str = "metadata/scheduledevents?api-version=2024-07-09";
/// This version is new enough to have `host.id`, and old enough to be in every cloud.
const INSTANCE: &str = "metadata/instance?api-version=2021-12-13";
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventVersion {
    Documented,
    WithAdvisories,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImdsError {
    #[error("no answer within {}", span(*.0))]
    Timeout(Duration),
    #[error("cannot connect ({0}); a pod may need `hostNetwork: true`, or check --imds-url")]
    Unreachable(String),
    #[error("HTTP {0}: {1}")]
    Status(u16, String),
    #[error("unreadable reply: {0}")]
    Malformed(String),
}

impl ImdsError {
    /// The value for a metric's label.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Timeout(_) => "timeout",
            Self::Unreachable(_) => "unreachable",
            Self::Status(..) => "status",
            Self::Malformed(_) => "malformed",
        }
    }
}

/// Reads `--imds-url` for a command that needs it only for tokens, and perhaps not at all.
pub fn parse_any_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| "give a URL that starts with http:// or https://".into())
}

/// Reads `--imds-url` for a command that cannot work without it.
pub fn parse_url(text: &str) -> Result<Url, String> {
    Some(parse_any_url(text)?)
        .filter(|url| url.query().is_none() && !url.path().contains("/metadata"))
        .ok_or_else(|| format!("give a base URL with no path, such as {DEFAULT_URL}"))
}

/// A client that uses no proxy and follows no redirect.
#[derive(Clone)]
pub struct Imds {
    client: reqwest::Client,
    base: String,
}

impl Imds {
    pub fn new(base: &Url) -> reqwest::Result<Self> {
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(1);
        if base.scheme() == "http" {
            // Plain HTTP needs no roots, and loading the system's would cost memory.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build()?;
        let base = base.as_str().trim_end_matches('/').to_owned();
        Ok(Self { client, base })
    }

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
        let (body, date) = self.send(self.request(Method::GET, path), timeout).await?;
        parse_events(&body, date.as_deref()).map_err(ImdsError::Malformed)
    }

    pub async fn approve(&self, event_id: &str) -> Result<(), ImdsError> {
        let body = json!({"StartRequests": [{"EventId": event_id}]});
        let request = self.request(Method::POST, EVENTS).json(&body);
        self.send(request, TIMEOUT).await.map(drop)
    }

    pub async fn instance(&self) -> Result<Instance, ImdsError> {
        let (body, _) = self
            .send(self.request(Method::GET, INSTANCE), TIMEOUT)
            .await?;
        parse_instance(&body).map_err(ImdsError::Malformed)
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let url = format!("{}/{path}", self.base);
        self.client.request(method, url).header("Metadata", "true")
    }

    /// Returns the body and the `Date` header.
    async fn send(
        &self,
        request: reqwest::RequestBuilder,
        timeout: Duration,
    ) -> Result<(Vec<u8>, Option<String>), ImdsError> {
        let failed = |error: reqwest::Error| {
            if error.is_timeout() {
                ImdsError::Timeout(timeout)
            } else {
                ImdsError::Unreachable(causes(&error.without_url()))
            }
        };
        let mut reply = request.timeout(timeout).send().await.map_err(failed)?;
        let date = reply.headers().get(header::DATE);
        let date = date.and_then(|date| Some(date.to_str().ok()?.to_owned()));
        let mut body = Vec::new();
        // One chunk past the limit is enough for the parser to refuse it.
        while body.len() <= MAX_REPLY_BYTES
            && let Some(chunk) = reply.chunk().await.map_err(failed)?
        {
            body.extend_from_slice(&chunk);
        }
        if !reply.status().is_success() {
            let text = clip(String::from_utf8_lossy(&body).trim(), 200);
            return Err(ImdsError::Status(reply.status().as_u16(), text));
        }
        Ok((body, date))
    }
}
