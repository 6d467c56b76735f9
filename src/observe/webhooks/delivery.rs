//! Posts one message to one webhook, with retries.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use lastcall_core::config::WebhookTarget;
use lastcall_core::text::causes;
use reqwest::Client;

const ATTEMPTS: usize = 5;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_times(ATTEMPTS - 1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

enum PostError {
    Permanent(String),
    Transient {
        why: String,
        retry_after: Option<Duration>,
    },
}

/// Builds a client that follows no redirects. On a host with no CA certificates, the client can
/// still use plain HTTP.
pub fn client() -> reqwest::Result<Client> {
    let builder = || Client::builder().redirect(reqwest::redirect::Policy::none());
    builder()
        .build()
        .or_else(|_| builder().tls_certs_only([]).build())
}

/// Posts `body`, and retries transient errors. The error never holds the URL.
pub async fn deliver(client: &Client, target: &WebhookTarget, body: &str) -> Result<(), String> {
    let attempt = || post(client, target, body);
    // A pause of `None` ends the retries.
    let pause = |error: &PostError, backoff: Option<Duration>| match error {
        PostError::Permanent(_) => None,
        PostError::Transient { retry_after, .. } => {
            backoff.map(|backoff| retry_after.unwrap_or(backoff).min(MAX_RETRY_AFTER))
        }
    };
    let result = attempt.retry(BACKOFF).adjust(pause).await;
    result.map_err(|error| match error {
        PostError::Permanent(why) => why,
        PostError::Transient { why, .. } => format!("{why}, on the last of {ATTEMPTS} tries"),
    })
}

async fn post(client: &Client, target: &WebhookTarget, body: &str) -> Result<(), PostError> {
    let reply = client
        .post(url(target).await.map_err(PostError::Permanent)?)
        .timeout(ATTEMPT_TIMEOUT)
        .header(CONTENT_TYPE, "application/json")
        .body(body.to_owned())
        .send()
        .await
        .map_err(|error| PostError::Transient {
            why: causes(&error.without_url()),
            retry_after: None,
        })?;
    let status = reply.status();
    match status.as_u16() {
        200..300 => Ok(()),
        408 | 429 | 500.. => {
            let header = reply.headers().get(RETRY_AFTER);
            let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
            Err(PostError::Transient {
                why: format!("it answered {status}"),
                retry_after: seconds.map(Duration::from_secs),
            })
        }
        _ => Err(PostError::Permanent(format!(
            "it answered {status}; check its URL and format"
        ))),
    }
}

/// Resolves the webhook's URL. A `urlFile` is read each time, since a mounted Secret can change.
pub async fn url(target: &WebhookTarget) -> Result<reqwest::Url, String> {
    let text = match target {
        WebhookTarget::Url(url) => url.clone(),
        WebhookTarget::UrlFile(path) => {
            let failed = |cause: String| format!("cannot read {}: {cause}", path.display());
            let bytes = tokio::fs::read(path)
                .await
                .map_err(|error| failed(error.to_string()))?;
            lastcall_core::decode::decode(&bytes)
                .map_err(failed)?
                .into_owned()
        }
    };
    let url = reqwest::Url::parse(text.trim()).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| "its URL must start with https:// or http://".into())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use lab::http::{Server, reply};

    use super::*;

    /// Delivers to a server that gives `statuses` in turn. Returns the result and the request count.
    async fn deliver_to(statuses: &'static [u16]) -> (Result<(), String>, usize) {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = requests.clone();
        let server = Server::start("127.0.0.1", None, move |_| {
            let mut response = reply(statuses[counter.fetch_add(1, Ordering::Relaxed)], "");
            response.headers_mut().insert(RETRY_AFTER, 0.into());
            async { Some(response) }
        });
        let target = WebhookTarget::Url(format!("http://{}/", server.address()));
        let client = Client::builder().no_proxy().build().unwrap();
        let result = deliver(&client, &target, "{}").await;
        (result, requests.load(Ordering::Relaxed))
    }

    #[tokio::test]
    async fn only_transient_errors_are_retried_and_only_five_times() {
        assert_eq!(deliver_to(&[408, 429, 503, 204]).await, (Ok(()), 4));

        let why = "it answered 404 Not Found; check its URL and format";
        assert_eq!(deliver_to(&[404, 200]).await, (Err(why.into()), 1));

        let why = "it answered 502 Bad Gateway, on the last of 5 tries";
        assert_eq!(deliver_to(&[502; 6]).await, (Err(why.into()), 5));
    }
}
