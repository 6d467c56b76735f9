//! Stand-ins for the metadata services of AWS and Google Cloud. Both are trees of text values, and each
//! cloud's module has its rules for requests.

mod aws;
mod gce;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;

use crate::Lastcall;
use crate::http::{self, Response, Server, reply};
use crate::imds::Announced;
use crate::wait::{secs, until};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Provider {
    Aws,
    Gce,
}

impl Provider {
    /// The value of `--cloud`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "aws",
            Self::Gce => "gce",
        }
    }

    pub fn provider_id(self) -> String {
        match self {
            Self::Aws => format!("aws:///us-east-1a/{}", aws::INSTANCE),
            Self::Gce => format!("gce://lab/us-east1-b/{}", gce::INSTANCE),
        }
    }

    /// The path that tells of a preemption.
    pub fn preemption_path(self) -> &'static str {
        match self {
            Self::Aws => aws::SPOT,
            Self::Gce => gce::PREEMPTED,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub uri: String,
    pub status: u16,
}

#[derive(Default)]
struct State {
    /// The values, by their paths below the cloud's prefix.
    values: BTreeMap<String, String>,
    /// The status with which a path fails.
    faults: BTreeMap<String, u16>,
    requests: Vec<Request>,
    tokens: aws::Tokens,
}

#[derive(Clone, Default)]
struct Shared {
    state: Arc<Mutex<State>>,
    changed: watch::Sender<()>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    /// The value at `path`, or the names in it, one on each line, if it is a directory.
    fn read(&self, path: &str) -> Option<String> {
        let directory = format!("{}/", path.trim_end_matches('/'));
        let names = Vec::from_iter(
            self.values
                .keys()
                .filter_map(|key| key.strip_prefix(&directory)),
        );
        self.values
            .get(path)
            .cloned()
            .or((!names.is_empty()).then(|| names.join("\n")))
    }
}

pub struct Cloud {
    pub provider: Provider,
    shared: Shared,
    server: Server,
}

impl Cloud {
    pub fn start(provider: Provider) -> Self {
        Self::start_on("127.0.0.1", provider)
    }

    pub fn start_on(ip: &str, provider: Provider) -> Self {
        let shared = Shared::default();
        let idle = match provider {
            Provider::Aws => aws::IDLE,
            Provider::Gce => gce::IDLE,
        };
        shared.lock().values = idle
            .iter()
            .map(|(path, value)| (path.to_string(), value.to_string()))
            .collect();
        let handle = shared.clone();
        let server = Server::start(ip, None, move |request| {
            answer(provider, handle.clone(), request)
        });
        Self {
            provider,
            shared,
            server,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.address())
    }

    /// Sets a value, or with `None` removes it, and gives the moment just before.
    pub fn set(&self, path: &str, value: Option<&str>) -> Instant {
        let at = Instant::now();
        match value {
            Some(value) => self.shared.lock().values.insert(path.into(), value.into()),
            None => self.shared.lock().values.remove(path),
        };
        self.shared.changed.send_replace(());
        at
    }

    /// Makes a path fail with this status, or with `None` work again.
    pub fn fail(&self, path: &str, status: Option<u16>) {
        match status {
            Some(status) => self.shared.lock().faults.insert(path.into(), status),
            None => self.shared.lock().faults.remove(path),
        };
        self.shared.changed.send_replace(());
    }

    /// Announces a preemption with the cloud's usual notice. Google's soft-off is the caller's to send.
    pub fn preempt(&self) -> Announced {
        let (value, notice) = match self.provider {
            Provider::Aws => (aws::spot_action("terminate"), secs(120)),
            Provider::Gce => ("TRUE".into(), secs(30)),
        };
        let path = self.provider.preemption_path();
        let at = self.set(path, Some(&value));
        Announced {
            id: path.into(),
            at,
            deadline: at + notice,
        }
    }

    /// As a VM finds it that has been started again.
    pub fn end_preemption(&self) {
        let idle = (self.provider == Provider::Gce).then_some("FALSE");
        self.set(self.provider.preemption_path(), idle);
    }

    /// Schedules maintenance that stops the VM, or moves it to a new time.
    pub fn schedule_maintenance(&self, ahead: Duration) -> Instant {
        let at = Timestamp::now() + ahead;
        match self.provider {
            Provider::Aws => self.set(aws::MAINTENANCE, Some(&aws::maintenance(at, "active"))),
            Provider::Gce => {
                self.set(gce::ON_MAINTENANCE, Some("TERMINATE"));
                self.set(gce::UPCOMING, Some(&gce::upcoming(at)))
            }
        }
    }

    pub fn cancel_maintenance(&self) {
        match self.provider {
            Provider::Aws => self.set(
                aws::MAINTENANCE,
                Some(&aws::maintenance(Timestamp::now(), "canceled")),
            ),
            Provider::Gce => self.set(gce::UPCOMING, Some("NONE")),
        };
    }

    /// Makes every AWS token that has been issued invalid.
    pub fn expire_tokens(&self) {
        self.shared.lock().tokens.issued.clear();
    }

    /// Drops the reply to each request for an AWS token, as a hop limit does, and may allow IMDSv1.
    pub fn lose_tokens(&self, allows_v1: bool) {
        let tokens = &mut self.shared.lock().tokens;
        (tokens.are_lost, tokens.are_optional) = (true, allows_v1);
    }

    /// The requests that have been answered, whose URI has this part.
    pub fn requests(&self, part: &str) -> Vec<Request> {
        let all = self.shared.lock().requests.clone();
        all.into_iter()
            .filter(|request| request.uri.contains(part))
            .collect()
    }

    /// Waits until `count` further requests for a path have been answered.
    pub async fn wait_reads(&self, path: &str, count: usize) {
        let target = self.requests(path).len() + count;
        until(&format!("reads of {path}"), secs(90), async || {
            self.requests(path).len() >= target
        })
        .await;
    }
}

async fn answer(provider: Provider, shared: Shared, request: http::Request) -> Option<Response> {
    let mut response = match provider {
        Provider::Aws => aws::answer(&shared, &request).await,
        Provider::Gce => gce::answer(&shared, &request).await,
    };
    shared.lock().requests.push(Request {
        at: Instant::now(),
        uri: request.uri().to_string(),
        status: response.status().as_u16(),
    });
    let date = Timestamp::now()
        .strftime("%a, %d %b %Y %H:%M:%S GMT")
        .to_string();
    let headers = response.headers_mut();
    headers.insert("date", date.parse().unwrap());
    headers.insert("content-type", "text/plain".parse().unwrap());
    Some(response)
}

/// Both clouds answer an error with a page.
fn page(status: u16) -> Response {
    let head =
        r#"<?xml version="1.0" encoding="iso-8859-1"?><html xmlns="http://www.w3.org/1999/xhtml">"#;
    reply(
        status,
        format!("{head}<head><title>{status}</title></head><body><h1>{status}</h1></body></html>"),
    )
}

impl Lastcall {
    pub fn cloud(self, cloud: &Cloud) -> Self {
        self.env("LASTCALL_CLOUD", cloud.provider.name())
            .env("LASTCALL_IMDS_URL", cloud.url())
    }
}
