//! A stand-in for Azure Resource Manager's load balancers and VMs, and for the token authority.
//!
//! A PUT shows in reads at once, as `Updating`, and is in force only when its operation ends. All
//! pools of a load balancer share one ETag and one operation at a time.

mod compute;
mod model;
mod routes;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub use compute::{VmView, Vms};
pub use model::Member;
use serde_json::{Value, json};

use self::model::{Ending, State};
use crate::http::Server;
use crate::pki::Pki;
use crate::{Lastcall, millis};

pub const TENANT: &str = "00000000-0000-4000-8000-0000000000aa";
pub const CLIENT: &str = "00000000-0000-4000-8000-0000000000bb";
/// The one client secret, and the one federated token, that the authority accepts.
pub const SECRET: &str = "lab-client-secret";
pub const ASSERTION: &str = "lab-federated-token";
/// What the authority issues. The token of the stand-in IMDS is accepted too.
pub const TOKEN: &str = "lab-authority-token";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Token,
    List,
    Read,
    Write,
    Poll,
    Nic,
    Permissions,
    /// Its target is the VM's name and a slash.
    Vm,
    /// A read of a scale set, or of the list of VMs. Its target is the set's name and a slash.
    VmParent,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// A status and an error code.
    Error(u16, &'static str),
    /// 429 with this `Retry-After`. That load balancer processes nothing until it is over.
    Throttle(u64),
    /// Never processed and never answered.
    Hang,
    /// Processed, but the connection closes with no reply.
    LoseReply,
    /// A write that is accepted, and then superseded by someone else's.
    Cancel,
    /// A write that is accepted, and whose operation fails with this code.
    FailLater(&'static str),
    /// A write that succeeds and changes nothing.
    Ignore,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub call: Call,
    /// `balancer`, or for a write `balancer/pool`.
    pub target: String,
    /// 0 if it got no reply.
    pub status: u16,
    /// It came before a `Retry-After` was over.
    pub too_soon: bool,
}

pub struct Arm {
    state: Arc<Mutex<State>>,
    pki: Option<Pki>,
    _server: Server,
}

impl Arm {
    /// Serves HTTPS on loopback. Writes take 200 ms, and lists have two items a page.
    pub async fn start() -> Self {
        let pki = Pki::new().await;
        let acceptor = pki.server(&[]).await.acceptor(&[]);
        Self::serve(Some((pki, acceptor)))
    }

    /// Plain HTTP, for code that runs in the test's own process and cannot be given a CA.
    pub fn start_plain() -> Self {
        Self::serve(None)
    }

    fn serve(tls: Option<(Pki, tokio_rustls::TlsAcceptor)>) -> Self {
        let (pki, acceptor) = tls.unzip();
        let state = Arc::new(Mutex::new(State::new(millis(200))));
        let shared = state.clone();
        let handler = move |request| routes::handle(shared.clone(), request);
        let server = Server::start("127.0.0.1", acceptor, handler);
        let scheme = if pki.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", server.address());
        state.lock().unwrap().link_base.clone_from(&url);
        state.lock().unwrap().url = url;
        Self {
            state,
            pki,
            _server: server,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn url(&self) -> String {
        self.state().url.clone()
    }

    /// The `loadBalancer` key of a config that uses this stand-in.
    pub fn settings(&self) -> Value {
        json!({"mode": "adminState", "endpoint": self.url()})
    }

    /// Adds or replaces a pool with a load-balancing rule, and its load balancer if that is new.
    pub fn set_pool(&self, path: &str, members: impl IntoIterator<Item = Member>) {
        self.state()
            .set_pool(path, members.into_iter().collect(), true);
    }

    /// As `set_pool`, but with only an outbound rule.
    pub fn set_outbound_pool(&self, path: &str, members: impl IntoIterator<Item = Member>) {
        self.state()
            .set_pool(path, members.into_iter().collect(), false);
    }

    /// Takes the health probe off the pool's load-balancing rule.
    pub fn remove_probe(&self, path: &str) {
        self.state().remove_probe(path);
    }

    /// TLS for another loopback server, which whoever trusts this stand-in trusts too.
    pub async fn acceptor(&self) -> tokio_rustls::TlsAcceptor {
        let pki = self.pki.as_ref().expect("an ARM that serves HTTPS");
        pki.server(&[]).await.acceptor(&[])
    }

    /// Writes as someone else would, and so cancels a running operation.
    pub fn overwrite(&self, path: &str, member: &str, admin_state: &str) {
        self.state().overwrite(path, member, admin_state);
    }

    /// The names of the members of `balancer/pool` for which `Down` is in force.
    pub fn down(&self, path: &str) -> Vec<String> {
        self.state().down(path)
    }

    /// Calls `apply` with the path and the `Down` members of a pool whenever a write takes effect.
    pub fn on_change(&self, apply: impl Fn(&str, &[String]) + Send + 'static) {
        self.state().on_change = Some(Box::new(apply));
    }

    /// The pool as a GET would give it.
    pub fn pool(&self, path: &str) -> Value {
        self.state().pool_json(path)
    }

    pub fn set_write_latency(&self, latency: Duration) {
        self.state().latency = latency;
    }

    /// Makes `nextLink` and operation URLs start with `base`.
    pub fn set_link_base(&self, base: &str) {
        self.state().link_base = base.into();
    }

    /// Takes the actions that end in `suffix` out of the caller's role.
    pub fn revoke(&self, suffix: &str) {
        self.state().revoked.push(suffix.into());
    }

    /// Spoils the next `times` such calls whose target starts with `target`.
    pub fn fail(&self, call: Call, target: &str, fault: Fault, times: usize) {
        self.state()
            .faults
            .push((call, target.into(), fault, times));
    }

    /// Ends every fault, and gives back every action.
    pub fn heal(&self) {
        let mut state = self.state();
        state.faults.clear();
        state.revoked.clear();
        state.link_base = state.url.clone();
        state.throttled.clear();
    }

    pub fn requests(&self, call: Call, target: &str) -> Vec<Request> {
        let matches = |r: &&Request| r.call == call && r.target.starts_with(target);
        self.state()
            .requests
            .iter()
            .filter(matches)
            .cloned()
            .collect()
    }

    /// How many requests of any kind have arrived, also for unknown paths.
    pub fn request_count(&self) -> usize {
        self.state().arrivals
    }

    /// How many PUTs the pool has been sent, accepted or not.
    pub fn writes(&self, path: &str) -> usize {
        let writes = self.requests(Call::Write, path);
        writes.iter().filter(|write| write.target == path).count()
    }
}

impl Fault {
    fn ending(&self) -> Ending {
        match self {
            Self::Cancel => Ending::Cancel,
            Self::FailLater(code) => Ending::Fail(code),
            Self::Ignore => Ending::Ignore,
            _ => Ending::Apply,
        }
    }
}

impl Lastcall {
    /// Trusts the stand-in, and makes it the token authority. The config needs [`Arm::settings`].
    pub fn arm(self, arm: &Arm) -> Self {
        let ca = arm
            .pki
            .as_ref()
            .expect("an ARM that serves HTTPS")
            .ca_file();
        self.env("SSL_CERT_FILE", ca)
            .env("AZURE_AUTHORITY_HOST", arm.url())
            .env("AZURE_TENANT_ID", TENANT)
            .env("AZURE_CLIENT_ID", CLIENT)
    }
}
