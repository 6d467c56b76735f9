//! A stand-in for Azure's Instance Metadata Service: Scheduled Events, instance metadata and
//! managed-identity tokens. It is as strict as the real one, and misbehaves on request.

mod routes;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::http::Server;
use crate::objects::{merge, provider_id};
use crate::wait::{secs, until};

pub const SUBSCRIPTION: &str = "00000000-0000-4000-8000-000000000001";
pub const RESOURCE_GROUP: &str = "lab-rg";
/// The access token that the managed identity gets.
pub const TOKEN: &str = "lab-managed-identity-token";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Endpoint {
    Events,
    Approval,
    Instance,
    Token,
}

#[derive(Clone, Debug)]
pub enum Fault {
    Status(u16),
    /// The right reply, late.
    Delay(Duration),
    /// No reply, ever.
    Hang,
    /// The connection closes with no reply.
    Close,
    /// 200, with bytes that are neither JSON nor UTF-8.
    Garbage,
    /// 200, with exactly this body.
    Body(String),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub endpoint: Option<Endpoint>,
    pub uri: String,
    /// The status before any fault, so anything but 200 is the client's doing.
    pub status: u16,
}

#[derive(Clone, Debug)]
pub struct Approval {
    pub at: Instant,
    pub event_id: String,
}

/// An event to announce.
#[derive(Clone, Debug)]
pub struct Event {
    notice: Option<Duration>,
    fields: Value,
}

impl Event {
    /// A `Scheduled` platform event for this VM alone. `kind` is `Preempt`, `Reboot` and so on.
    pub fn new(kind: &str, notice: Duration) -> Self {
        Self {
            notice: Some(notice),
            fields: json!({"EventType": kind}),
        }
    }

    /// An event that is `Started` when first seen.
    pub fn started(kind: &str) -> Self {
        Self {
            notice: None,
            ..Self::new(kind, Duration::ZERO)
        }
    }

    /// A rebalance advisory. Its type and status are those in AKS's messages, and the rest is a guess.
    pub fn advisory() -> Self {
        Self::started("SpotRebalanceRecommendation")
            .set(json!({"EventStatus": "Advisory", "NotBefore": ""}))
    }

    pub fn by_user(self) -> Self {
        self.set(json!({"EventSource": "User"}))
    }

    pub fn resources(self, names: &[&str]) -> Self {
        self.set(json!({"Resources": names}))
    }

    /// Overrides any field of the event's JSON.
    pub fn set(mut self, fields: Value) -> Self {
        merge(&mut self.fields, fields);
        self
    }
}

#[derive(Clone, Debug)]
pub struct Announced {
    pub id: String,
    pub at: Instant,
    /// `NotBefore`, which has whole seconds, so up to a second more than the notice asked for.
    pub deadline: Instant,
}

struct Live {
    json: Value,
    deadline: Instant,
}

#[derive(Default)]
struct State {
    compute: Value,
    incarnation: u64,
    events: Vec<Live>,
    skew: SignedDuration,
    offers_advisories: bool,
    faults: Vec<(Endpoint, Fault, usize)>,
    requests: Vec<Request>,
    approvals: Vec<Approval>,
}

pub struct Imds {
    state: Arc<Mutex<State>>,
    server: Server,
}

impl Imds {
    /// Serves on loopback, as the VM named `vm`.
    pub fn start(vm: &str) -> Self {
        Self::start_on("127.0.0.1", vm)
    }

    pub fn start_on(ip: &str, vm: &str) -> Self {
        let compute = json!({
            "azEnvironment": "AzurePublicCloud",
            "evictionPolicy": "Delete",
            "location": "westeurope",
            "name": vm,
            "platformFaultDomain": "0",
            "platformUpdateDomain": "0",
            "priority": "Spot",
            "resourceGroupName": RESOURCE_GROUP,
            "resourceId": provider_id(vm).trim_start_matches("azure://"),
            "subscriptionId": SUBSCRIPTION,
            "tags": "",
            "tagsList": [],
            "vmId": guid().to_lowercase(),
            "vmScaleSetName": vm.rsplit_once('_').map_or("", |(set, _)| set),
            "vmSize": "Standard_D2s_v5",
            "zone": "1",
        });
        let state = Arc::new(Mutex::new(State {
            compute,
            incarnation: 1,
            ..State::default()
        }));
        let shared = Arc::clone(&state);
        let server = Server::start(ip, None, move |request| {
            routes::handle(Arc::clone(&shared), request)
        });
        Self { state, server }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The base URL, for `--imds-url`.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.address())
    }

    /// Lists an event. It turns `Started` when approved or due, and stays until removed.
    pub fn announce(&self, event: Event) -> Announced {
        let mut state = self.state();
        let (at, now) = (Instant::now(), state.now());
        let not_before =
            Timestamp::from_second((now + event.notice.unwrap_or_default()).as_second() + 1)
                .unwrap();
        let deadline = event
            .notice
            .map_or(at, |_| at + not_before.duration_since(now).unsigned_abs());
        let mut json = json!({
            "EventId": guid(),
            "EventStatus": "Scheduled",
            "ResourceType": "VirtualMachine",
            "Resources": [state.compute["name"]],
            "NotBefore": http_date(not_before),
            "Description": "",
            "EventSource": "Platform",
            "DurationInSeconds": -1,
        });
        merge(&mut json, event.fields);
        let id = json["EventId"].as_str().unwrap_or_default().into();
        state.events.push(Live { json, deadline });
        state.incarnation += 1;
        Announced { id, at, deadline }
    }

    /// Changes a listed event under the same id. A `notice` gives it a new `NotBefore`.
    pub fn change(&self, id: &str, notice: Option<Duration>, fields: Value) {
        let mut state = self.state();
        let now = state.now();
        let event = state.events.iter_mut().find(|e| e.json["EventId"] == id);
        let event = event.expect("a listed event");
        merge(&mut event.json, fields);
        if let Some(notice) = notice {
            event.json["NotBefore"] = http_date(now + notice).into();
            event.deadline = Instant::now() + notice;
        }
        state.incarnation += 1;
    }

    /// Takes an event off the list, which is how Azure shows both a cancellation and an end.
    pub fn remove(&self, id: &str) {
        let mut state = self.state();
        state.events.retain(|event| event.json["EventId"] != id);
        state.incarnation += 1;
    }

    /// Merges `fields` into the instance's `compute` document.
    pub fn set_compute(&self, fields: Value) {
        merge(&mut self.state().compute, fields);
    }

    pub fn set_tags(&self, tags: &[(&str, &str)]) {
        let flat: Vec<_> = tags
            .iter()
            .map(|(name, value)| format!("{name}:{value}"))
            .collect();
        let list: Vec<_> = tags
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        self.set_compute(json!({"tags": flat.join(";"), "tagsList": list}));
    }

    /// Accepts the undocumented version of Scheduled Events that shows advisories, as some regions do.
    pub fn offer_advisories(&self) {
        self.state().offers_advisories = true;
    }

    /// Puts Azure's clock ahead of this machine's, in `Date` and in events announced from now on.
    pub fn skew_clock(&self, seconds: i64) {
        self.state().skew = SignedDuration::from_secs(seconds);
    }

    /// Queues a fault for the next `times` requests to an endpoint. `usize::MAX` lasts until `heal`.
    pub fn fail(&self, endpoint: Endpoint, fault: Fault, times: usize) {
        self.state().faults.push((endpoint, fault, times));
    }

    pub fn heal(&self) {
        self.state().faults.clear();
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state().requests.clone()
    }

    /// How often Scheduled Events have been read.
    pub fn polls(&self) -> usize {
        self.state()
            .requests
            .iter()
            .filter(|request| request.endpoint == Some(Endpoint::Events))
            .count()
    }

    /// Waits for `count` further polls.
    pub async fn wait_polls(&self, count: usize) {
        let target = self.polls() + count;
        until(
            "IMDS to be polled",
            secs(30 + 2 * count as u64),
            async || self.polls() >= target,
        )
        .await;
    }

    pub fn approvals(&self) -> Vec<Approval> {
        self.state().approvals.clone()
    }
}

impl State {
    fn now(&self) -> Timestamp {
        Timestamp::now() + self.skew
    }
}

fn http_date(time: Timestamp) -> String {
    time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()
}

fn guid() -> String {
    let hex = format!("{:032X}", fastrand::u128(..));
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}
