//! One bounded request at a time, with errors that name their fix.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use lastcall_core::text::clip;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use super::credentials::Credentials;
use super::transport::first_of_attempts;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client of the API server. Clones share their connections.
#[derive(Clone)]
pub struct Kube {
    credentials: Arc<Credentials>,
    timeout: Duration,
    repeat_every: Duration,
}

impl Kube {
    /// Uses `kubeconfig`, else `KUBECONFIG` or `~/.kube/config`, else the pod's service account.
    /// No request is sent yet.
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        Ok(Self {
            credentials: Credentials::new(kubeconfig, context).await?,
            timeout: DEFAULT_TIMEOUT,
            repeat_every: Duration::MAX,
        })
    }

    /// The same connections, with another bound on each request.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }

    /// A client for requests that are safe to make twice. One that is unanswered after `every` is
    /// sent again, and the first answer counts. Over HTTP/1.1 the copy takes another connection. Over
    /// HTTP/2 it shares the first one, and the pings deal with that if it is dead.
    pub fn repeating(&self, every: Duration) -> Self {
        Self {
            repeat_every: every,
            ..self.clone()
        }
    }

    /// The caller must not keep this client, since it is replaced when the credentials are.
    pub fn client(&self) -> kube::Client {
        self.credentials.client()
    }

    /// Reads the credentials again if the error calls for it. Direct users of `client` call this.
    pub(super) fn note_failure(&self, error: &ApiError) {
        if error.is(401) || (error.status.is_none() && error.message.contains("certificate")) {
            self.credentials.renew();
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.send(Method::GET, path, "application/json", None).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, ApiError> {
        self.send(Method::POST, path, "application/json", Some(body))
            .await
    }

    pub async fn merge<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &Value,
    ) -> Result<T, ApiError> {
        let kind = "application/merge-patch+json";
        self.send(Method::PATCH, path, kind, Some(body)).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<T, ApiError> {
        let text = self.send_text(method, path, content_type, body).await?;
        serde_json::from_str(&text)
            .map_err(|error| ApiError::unanswered(format!("unreadable reply: {error}")))
    }

    async fn send_text(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<String, ApiError> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(http::header::CONTENT_TYPE, content_type)
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())
            .map_err(|error| ApiError::unanswered(error.to_string()))?;
        let client = self.client();
        let attempt = || client.request_text(request.clone());
        timeout(self.timeout, first_of_attempts(self.repeat_every, attempt))
            .await
            .map_err(|_| ApiError::timed_out(self.timeout))?
            .map_err(ApiError::from)
            .inspect_err(|error| self.note_failure(error))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    /// There is no status if no answer came, and then a write may or may not have happened.
    pub status: Option<u16>,
    pub message: String,
    /// The `reason` of each cause in the reply.
    pub causes: Vec<String>,
    /// The reply names the object that it is about, as the API server's own replies do.
    pub names_object: bool,
}

impl ApiError {
    pub fn is(&self, status: u16) -> bool {
        self.status == Some(status)
    }

    /// Whether admission or authorization refused a write, which sending it again will not mend.
    pub fn is_refusal(&self) -> bool {
        matches!(self.status, Some(400 | 403 | 422))
    }

    /// Whether the API server says that the object does not exist. A proxy's 404 does not.
    pub fn is_not_found(&self) -> bool {
        self.is(404) && self.names_object
    }

    pub(super) fn unanswered(message: String) -> Self {
        Self {
            status: None,
            message: clip(&message, 400),
            causes: Vec::new(),
            names_object: false,
        }
    }

    pub(super) fn timed_out(after: Duration) -> Self {
        Self::unanswered(format!(
            "no answer within {}",
            lastcall_core::text::span(after)
        ))
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::unanswered(super::redact::describe(&error));
        };
        let names_object = status.details.as_ref().is_some_and(|d| !d.name.is_empty());
        let details = status.details.into_iter().flat_map(|d| d.causes);
        Self {
            status: Some(status.code),
            message: clip(&status.message, 400),
            causes: details.map(|cause| cause.reason).collect(),
            names_object,
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = &self.message;
        match self.status {
            None => write!(f, "cannot reach the API server: {message}"),
            Some(401) => write!(f, "the API server rejects these credentials; renew them"),
            Some(403) if message.contains(" cannot ") => {
                write!(f, "{message}; grant that in this identity's RBAC role")
            }
            Some(status) => write!(f, "{message} (HTTP {status})"),
        }
    }
}

impl std::error::Error for ApiError {}
