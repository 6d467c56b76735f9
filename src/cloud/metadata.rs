//! The HTTP client for every cloud's metadata service, and what that service says of the VM.

use std::net::IpAddr;
use std::time::Duration;

use lastcall_core::text::{causes, clip, span};
use reqwest::header::{self, HeaderName};
use reqwest::{Method, RequestBuilder, Url};

use super::json::MAX_REPLY_BYTES;

/// All three clouds answer at this address.
pub const DEFAULT_URL: &str = "http://169.254.169.254";
/// The limit on a request that no drain is waiting for.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// Outside Azure each tag costs a request.
pub(super) const MAX_TAGS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    /// The name under which events list the VM.
    pub name: String,
    pub tags: Vec<(String, String)>,
    /// This field and the rest serve the features that need Azure, and are empty elsewhere.
    pub provider_id: Option<String>,
    /// The cloud's name, such as `AzurePublicCloud`, in any letter case.
    pub environment: String,
    /// The resource id of its Dedicated Host. An ordinary VM is told of none.
    pub host_id: Option<String>,
    pub addresses: Vec<IpAddr>,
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
    let is_endpoint = |path: &str| {
        ["/metadata", "/latest", "/computeMetadata"]
            .iter()
            .any(|it| path.contains(it))
    };
    Some(parse_any_url(text)?)
        .filter(|url| url.query().is_none() && !is_endpoint(url.path()))
        .ok_or_else(|| format!("give a base URL with no path, such as {DEFAULT_URL}"))
}

/// A reply with a status of success.
#[derive(Default)]
pub struct Reply {
    pub body: Vec<u8>,
    pub date: Option<String>,
    pub etag: Option<String>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).trim().to_owned()
    }
}

/// Takes a 404 as the word that there is nothing at that path.
pub fn optional(result: Result<Reply, ImdsError>) -> Result<Option<Reply>, ImdsError> {
    match result {
        Err(ImdsError::Status(404, _)) => Ok(None),
        result => result.map(Some),
    }
}

/// A client that uses no proxy and follows no redirect.
#[derive(Clone)]
pub struct Metadata {
    client: reqwest::Client,
    base: String,
}

impl Metadata {
    pub fn new(base: &Url) -> reqwest::Result<Self> {
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(4);
        if base.scheme() == "http" {
            // Plain HTTP needs no roots, and loading the system's would cost memory.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build()?;
        let base = base.as_str().trim_end_matches('/').to_owned();
        Ok(Self { client, base })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/{path}", self.base))
    }
}

pub async fn send(request: RequestBuilder, timeout: Duration) -> Result<Reply, ImdsError> {
    let failed = |error: reqwest::Error| {
        if error.is_timeout() {
            ImdsError::Timeout(timeout)
        } else {
            ImdsError::Unreachable(causes(&error.without_url()))
        }
    };
    let mut reply = request.timeout(timeout).send().await.map_err(failed)?;
    let header = |name: HeaderName| Some(reply.headers().get(name)?.to_str().ok()?.to_owned());
    let (date, etag) = (header(header::DATE), header(header::ETAG));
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
    Ok(Reply { body, date, etag })
}
