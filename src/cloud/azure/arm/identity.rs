//! Tokens for ARM, fetched ahead of need.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::{AccessToken, Secret, TokenCredential};
use azure_core::error::ErrorKind;
use azure_core::http::headers::Headers;
use azure_core::http::request::Body;
use azure_core::http::{
    AsyncRawResponse, ClientOptions, HttpClient, Request, RetryOptions, Transport,
};
use azure_identity::{
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
    WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use lastcall_core::balancer::{ArmError, ArmErrorKind};
use lastcall_core::text::causes;
use reqwest::Url;
use tokio::time::timeout;

use super::cloud::Cloud;
use super::http;
use crate::files::variable;

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// A token is renewed in the background from here on, and used until `LAST_USE_SECONDS` are left.
const RENEW_SECONDS: i64 = 300;
const LAST_USE_SECONDS: i64 = 20;
/// No token is kept for longer than a day, whatever its reply says.
const LONGEST_LIFE_SECONDS: i64 = 24 * 3600;

pub struct Tokens {
    cloud: Cloud,
    imds: Url,
    web: reqwest::Client,
    current: Mutex<Option<AccessToken>>,
    fetching: tokio::sync::Mutex<()>,
}

impl Tokens {
    pub fn new(cloud: Cloud, imds: Url, web: reqwest::Client) -> Self {
        Self {
            cloud,
            imds,
            web,
            current: Mutex::default(),
            fetching: tokio::sync::Mutex::default(),
        }
    }

    pub async fn get(&self) -> Result<Secret, ArmError> {
        self.good_for(LAST_USE_SECONDS).await
    }

    /// While this waits or fails, `get` still gives the old token.
    pub async fn renew(&self) -> Result<(), ArmError> {
        self.good_for(RENEW_SECONDS).await.map(drop)
    }

    /// Drops a token that ARM has rejected.
    pub fn forget(&self, rejected: &Secret) {
        self.current().take_if(|current| current.token == *rejected);
    }

    fn current(&self) -> std::sync::MutexGuard<'_, Option<AccessToken>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn good_for(&self, seconds: i64) -> Result<Secret, ArmError> {
        let cached = || {
            let until = jiff::Timestamp::now().as_second() + seconds;
            let current = self.current().clone()?;
            (current.expires_on.unix_timestamp() > until).then_some(current.token)
        };
        if let Some(token) = cached() {
            return Ok(token);
        }
        let fetch = async {
            let _turn = self.fetching.lock().await;
            if let Some(token) = cached() {
                return Ok(token);
            }
            let fresh = self.fetch().await?;
            Ok(self.current().insert(fresh).token.clone())
        };
        let late = |_| {
            ArmError::new(
                ArmErrorKind::Unavailable,
                "cannot get an Azure token: no answer",
            )
        };
        timeout(FETCH_TIMEOUT, fetch).await.map_err(late)?
    }

    /// A new credential each time has no stale token, and reads a rotated token file.
    async fn fetch(&self) -> Result<AccessToken, ArmError> {
        let (how, fix, credential) = self.credential();
        let failure = |kind, why: String| {
            // Further lines are trace ids and links.
            let why = lastcall_core::text::clip(why.lines().next().unwrap_or_default(), 350);
            ArmError::new(
                kind,
                format!("cannot get an Azure token with {how}: {why}; {fix}"),
            )
        };
        let credential =
            credential.map_err(|error| failure(ArmErrorKind::Refused, causes(&error)))?;
        let scope = format!("{}/.default", self.cloud.audience);
        let token = credential.get_token(&[&scope], None).await;
        token.map_err(|error| {
            let root = root(&error);
            let kind = match root.kind() {
                ErrorKind::Credential => ArmErrorKind::Refused,
                _ => ArmErrorKind::Unavailable,
            };
            failure(kind, root.to_string())
        })
    }

    fn credential(&self) -> (&str, &str, azure_core::Result<Arc<dyn TokenCredential>>) {
        let mut authority = CustomConfiguration::default();
        authority.authority_host.clone_from(&self.cloud.authority);
        let options = |client, imds| ClientOptions {
            transport: Some(Transport::new(Arc::new(TokenTransport { client, imds }))),
            retry: RetryOptions::none(),
            cloud: Some(Arc::new(authority.clone().into())),
            ..ClientOptions::default()
        };
        let client_options = options(self.web.clone(), None);
        let client_id = variable("AZURE_CLIENT_ID");
        if variable("AZURE_FEDERATED_TOKEN_FILE").is_some() {
            let made = WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
                credential_options: ClientAssertionCredentialOptions { client_options },
                ..WorkloadIdentityCredentialOptions::default()
            }));
            let fix = "check AZURE_CLIENT_ID, AZURE_TENANT_ID and the federated credential";
            return ("workload identity", fix, made.map(|made| made as _));
        }
        if let Some(secret) = variable("AZURE_CLIENT_SECRET") {
            let made = ClientSecretCredential::new(
                &variable("AZURE_TENANT_ID").unwrap_or_default(),
                client_id.unwrap_or_default(),
                Secret::new(secret),
                Some(ClientSecretCredentialOptions { client_options }),
            );
            let fix = "check AZURE_CLIENT_ID, AZURE_TENANT_ID and AZURE_CLIENT_SECRET";
            return ("a client secret", fix, made.map(|made| made as _));
        }
        let mut direct = http::builder().no_proxy();
        if self.imds.scheme() == "http" {
            // Plain HTTP needs no roots, and loading the system's would cost memory.
            direct = direct.tls_certs_only([]);
        }
        let made = direct.build().map_err(unreachable).and_then(|direct| {
            ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
                user_assigned_id: client_id.map(UserAssignedId::ClientId),
                client_options: options(direct, Some(self.imds.clone())),
            }))
        });
        let fix = "give the VM an identity, and set AZURE_CLIENT_ID if it has several";
        ("managed identity", fix, made.map(|made| made as _))
    }
}

/// The error that the library has wrapped in its own advice.
fn root(error: &azure_core::Error) -> &azure_core::Error {
    error.downcast_ref().map_or(error, root)
}

/// An error that may pass. Its kind is not `Io`, which the library would retry for over a minute.
fn passing(why: String) -> azure_core::Error {
    azure_core::Error::with_message(ErrorKind::Other, why)
}

fn unreachable(error: reqwest::Error) -> azure_core::Error {
    passing(causes(&error.without_url()))
}

/// Reads a refusal. The library cannot read a description with a line break, and loses the status.
fn refusal(status: u16, body: &[u8]) -> azure_core::Error {
    let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let why = body["error_description"]
        .as_str()
        .or(body["error"].as_str());
    let why = format!("HTTP {status} {}", why.unwrap_or_default());
    match status {
        400 | 401 | 403 => azure_core::Error::with_message(ErrorKind::Credential, why),
        _ => passing(why),
    }
}

/// Bounds `expires_in`. The library adds it to the time unchecked, and a panic would end the process.
fn with_bounded_expiry(body: &[u8]) -> azure_core::Result<Vec<u8>> {
    let mut reply: serde_json::Map<_, _> = serde_json::from_slice(body)
        .map_err(|_| passing("the reply is not a JSON object".into()))?;
    if let Some(life) = reply.get_mut("expires_in")
        && let Some(seconds) = life.as_i64()
    {
        *life = seconds.clamp(0, LONGEST_LIFE_SECONDS).into();
    }
    Ok(serde_json::Value::Object(reply).to_string().into_bytes())
}

/// Carries the library's requests. Its metadata address is a constant, which `imds` replaces.
#[derive(Debug)]
struct TokenTransport {
    client: reqwest::Client,
    imds: Option<Url>,
}

#[async_trait::async_trait]
impl HttpClient for TokenTransport {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let mut outgoing = match (&self.imds, request.body()) {
            (Some(imds), _) => {
                let base = imds.as_str().trim_end_matches('/');
                self.client
                    .get(format!("{base}{}", request.path_and_query()))
            }
            (None, Body::Bytes(form)) => self.client.post(request.url().clone()).body(form.clone()),
            (None, _) => return Err(ErrorKind::Other.into()),
        };
        for (name, value) in request.headers().iter() {
            outgoing = outgoing.header(name.as_str(), value.as_str());
        }
        let reply = http::send_repeating(outgoing).await.map_err(unreachable)?;
        let status = reply.status().as_u16();
        let body = http::read(reply)
            .await
            .map_err(|error| passing(error.message))?;
        if !(200..300).contains(&status) {
            return Err(refusal(status, &body));
        }
        Ok(AsyncRawResponse::from_bytes(
            status.into(),
            Headers::new(),
            with_bounded_expiry(&body)?,
        ))
    }
}
