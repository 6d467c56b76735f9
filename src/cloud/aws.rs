//! AWS's instance metadata service, with the session token of IMDSv2.

pub mod events;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lastcall_core::config::TAG_PREFIX;
use lastcall_core::text::segment;
use reqwest::Method;
use reqwest::header::HeaderValue;
use tokio::sync::Mutex;

use super::feed::word;
use super::metadata::{ImdsError, Instance, MAX_TAGS, Metadata, Reply, TIMEOUT, optional, send};

/// This is the longest life that AWS gives a token. It is renewed when half of that has passed.
const TOKEN_LIFE: Duration = Duration::from_hours(6);
/// Off the host's network the token's reply may never arrive, so it is not awaited for long.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(1);
const TOKEN_RETRY: Duration = Duration::from_mins(1);
/// A request that hangs costs the next poll, and no more.
const POLL_TIMEOUT: Duration = Duration::from_secs(2);

/// Clones share one token.
#[derive(Clone)]
pub struct Aws {
    metadata: Metadata,
    session: Arc<Mutex<Session>>,
}

#[derive(Default)]
struct Session {
    /// Without a token, requests are those of IMDSv1, which some instances still allow.
    token: Option<HeaderValue>,
    renew_at: Option<Instant>,
    /// Why the last request for a token failed.
    error: Option<ImdsError>,
}

impl Aws {
    pub fn new(metadata: Metadata) -> Self {
        Self {
            metadata,
            session: Arc::default(),
        }
    }

    /// Reads a path under `latest/meta-data`. AWS answers 404 while it has nothing to tell.
    pub async fn poll(&self, path: &str) -> Result<Option<Reply>, ImdsError> {
        optional(self.get(path, POLL_TIMEOUT).await)
    }

    pub async fn instance(&self) -> Result<Instance, ImdsError> {
        let name =
            word(&self.get("instance-id", TIMEOUT).await?.body).map_err(ImdsError::Malformed)?;
        // Tags are in the metadata only if the instance opts in.
        let keys = optional(self.get("tags/instance", TIMEOUT).await)?
            .unwrap_or_default()
            .text();
        let is_ours = |key: &&str| key.to_ascii_lowercase().starts_with(TAG_PREFIX);
        let mut tags = Vec::new();
        for key in keys.lines().filter(is_ours).take(MAX_TAGS) {
            let value = optional(
                self.get(&format!("tags/instance/{}", segment(key)), TIMEOUT)
                    .await,
            )?;
            tags.extend(value.map(|value| (key.to_owned(), value.text())));
        }
        Ok(Instance {
            name,
            tags,
            ..Instance::default()
        })
    }

    async fn get(&self, path: &str, timeout: Duration) -> Result<Reply, ImdsError> {
        let get = |token: Option<HeaderValue>| {
            let request = self
                .metadata
                .request(Method::GET, &format!("latest/meta-data/{path}"));
            let request = match token {
                Some(token) => request.header("X-aws-ec2-metadata-token", token),
                None => request,
            };
            send(request, timeout)
        };
        let token = self.token(|_| false).await.ok();
        match get(token.clone()).await {
            Err(ImdsError::Status(401, _)) => {
                let is_refused = |current: Option<&HeaderValue>| current == token.as_ref();
                get(Some(self.token(is_refused).await?)).await
            }
            reply => reply,
        }
    }

    /// The token, which is renewed first if that is due or it `is_refused`. A failed renewal keeps the old one.
    async fn token(
        &self,
        is_refused: impl Fn(Option<&HeaderValue>) -> bool,
    ) -> Result<HeaderValue, ImdsError> {
        let mut session = self.session.lock().await;
        if is_refused(session.token.as_ref()) {
            *session = Session::default();
        }
        if session.renew_at.is_none_or(|at| at <= Instant::now()) {
            let renewed = self.new_token().await;
            let pause = if renewed.is_ok() {
                TOKEN_LIFE / 2
            } else {
                TOKEN_RETRY
            };
            session.renew_at = Some(Instant::now() + pause);
            match renewed {
                Ok(token) => session.token = Some(token),
                Err(error) => session.error = Some(error),
            }
        }
        session.token.clone().ok_or_else(|| {
            let why = session
                .error
                .as_ref()
                .map(ImdsError::to_string)
                .unwrap_or_default();
            let fix = "use the host's network, or raise the instance's metadata hop limit";
            ImdsError::Status(
                401,
                format!("IMDSv2 needs a token, and gives none ({why}); {fix}"),
            )
        })
    }

    async fn new_token(&self) -> Result<HeaderValue, ImdsError> {
        let request = self.metadata.request(Method::PUT, "latest/api/token");
        let request = request.header("X-aws-ec2-metadata-token-ttl-seconds", TOKEN_LIFE.as_secs());
        let text = send(request.header("Content-Length", 0), TOKEN_TIMEOUT)
            .await?
            .text();
        let token = HeaderValue::try_from(text)
            .ok()
            .filter(|token| (1..=1024).contains(&token.len()));
        token.ok_or_else(|| ImdsError::Malformed("it is no token".into()))
    }
}
