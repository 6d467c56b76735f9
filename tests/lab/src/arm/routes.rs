//! What the stand-in ARM accepts, and what it answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::model::{Ending, State};
use super::{ASSERTION, CLIENT, Call, Fault, Request, SECRET, TENANT, TOKEN};
use crate::http::{self, Response, reply};
use crate::imds::{self, RESOURCE_GROUP, SUBSCRIPTION};
use crate::task;
use crate::wait::{millis, secs};

const NETWORK_VERSIONS: [&str; 2] = ["2024-03-01", "2025-05-01"];
const PAGE: usize = 2;
const NIC_PAGE: usize = 100;
const LIST: &str = "Microsoft.Network/loadBalancers/read";
const READ: &str = "Microsoft.Network/loadBalancers/backendAddressPools/read";
const WRITE: &str = "Microsoft.Network/loadBalancers/backendAddressPools/write";
const JOIN: &str = "Microsoft.Network/virtualNetworks/joinLoadBalancer/action";
const NICS: &str = "Microsoft.Network/networkInterfaces/read";
const VM: &str = "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read";
const VM_PARENT: &str = "Microsoft.Compute/virtualMachineScaleSets/read";
const ASK: &str = "Microsoft.Authorization/permissions/read";
const POLL: &str = "Microsoft.Network/locations/operations/read";

pub(super) async fn handle(state: Arc<Mutex<State>>, request: http::Request) -> Option<Response> {
    let (fault, response) = receive(&state, &request);
    match fault {
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::LoseReply) => None,
        _ => Some(response),
    }
}

fn receive(shared: &Arc<Mutex<State>>, request: &http::Request) -> (Option<Fault>, Response) {
    let mut state = shared.lock().unwrap();
    state.arrivals += 1;
    let Some((call, target)) = state.route(request) else {
        return (None, error(404, "NotFound", "No such resource."));
    };
    let balancer = target.split('/').next().unwrap().to_owned();
    let early = state
        .throttled
        .get(&balancer)
        .and_then(|until| until.checked_duration_since(Instant::now()));
    let fault = state
        .faults
        .iter_mut()
        .find(|(on, prefix, _, left)| {
            early.is_none() && *on == call && target.starts_with(prefix) && *left > 0
        })
        .map(|(_, _, fault, left)| {
            *left -= 1;
            fault.clone()
        });
    let response = match (&fault, early) {
        (_, Some(left)) => throttled(left.as_secs() + 1),
        (Some(Fault::Throttle(seconds)), _) => {
            state
                .throttled
                .insert(balancer, Instant::now() + secs(*seconds));
            throttled(*seconds)
        }
        (Some(Fault::Error(status, code)), _) => {
            let response = error(*status, code, "A fault of the lab.");
            if *status == 429 {
                with_header(response, "retry-after", "10")
            } else {
                response
            }
        }
        (Some(Fault::Hang), _) => reply(500, ""),
        _ if call == Call::Token => token(request),
        _ => state
            .admit(call, &target, request)
            .unwrap_or_else(|| match call {
                Call::Write => {
                    let ending = fault.as_ref().map_or(Ending::Apply, Fault::ending);
                    state.write(shared, &target, request, ending)
                }
                Call::Vm => {
                    let query = form(request.uri().query().unwrap_or_default());
                    let is_expanded = query.get("$expand").is_some_and(|e| e == "instanceView");
                    state.read_vm(target.trim_end_matches('/'), is_expanded)
                }
                Call::VmParent => State::read_vm_parent(target.trim_end_matches('/')),
                _ => state.read(call, &target, request),
            }),
    };
    let answered = !matches!(fault, Some(Fault::Hang | Fault::LoseReply));
    state.requests.push(Request {
        at: Instant::now(),
        call,
        target,
        status: if answered {
            response.status().as_u16()
        } else {
            0
        },
        too_soon: early.is_some(),
    });
    (fault, response)
}

impl State {
    fn route(&self, request: &http::Request) -> Option<(Call, String)> {
        let path = request.uri().path().to_lowercase();
        let parts: Vec<_> = path.split('/').skip(1).collect();
        Some(match (request.method().as_str(), &parts[..]) {
            ("POST", [_, "oauth2", "v2.0", "token"]) => (Call::Token, String::new()),
            (
                "GET",
                [
                    "subscriptions",
                    _,
                    "resourcegroups",
                    _,
                    "providers",
                    "microsoft.compute",
                    rest @ ..,
                ],
            ) => match rest {
                ["virtualmachines"] => (Call::VmParent, "/".into()),
                ["virtualmachines", name] => (Call::Vm, format!("{name}/")),
                ["virtualmachinescalesets", set] => (Call::VmParent, format!("{set}/")),
                ["virtualmachinescalesets", set, "virtualmachines", id] => {
                    (Call::Vm, format!("{set}_{id}/"))
                }
                _ => return None,
            },
            ("GET", [.., "microsoft.authorization", "permissions"]) => {
                (Call::Permissions, String::new())
            }
            (
                "GET",
                [
                    "subscriptions",
                    _,
                    "providers",
                    _,
                    "locations",
                    _,
                    "operations",
                    number,
                ],
            ) => (
                Call::Poll,
                self.operations
                    .get(number.parse::<usize>().ok()?)?
                    .0
                    .clone(),
            ),
            (
                method,
                [
                    "subscriptions",
                    _,
                    "resourcegroups",
                    _,
                    "providers",
                    "microsoft.network",
                    rest @ ..,
                ],
            ) => match (method, rest) {
                ("GET", ["loadbalancers"]) => (Call::List, String::new()),
                ("GET", ["networkinterfaces", ..]) => (Call::Nic, String::new()),
                ("GET", ["loadbalancers", name, "backendaddresspools"]) => {
                    (Call::Read, (*name).into())
                }
                ("PUT", ["loadbalancers", name, "backendaddresspools", _]) => {
                    let pool = request.uri().path().rsplit('/').next()?;
                    (Call::Write, format!("{name}/{pool}"))
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    /// The refusal, if there is one.
    fn admit(&mut self, call: Call, target: &str, request: &http::Request) -> Option<Response> {
        let bearer =
            header(request, "authorization").and_then(|value| value.strip_prefix("Bearer "));
        if !matches!(bearer, Some(TOKEN | imds::TOKEN)) {
            return Some(error(
                401,
                "InvalidAuthenticationToken",
                "The access token is invalid.",
            ));
        }
        let version = form(request.uri().query().unwrap_or_default()).remove("api-version");
        let is_compute = matches!(call, Call::Vm | Call::VmParent);
        let versions = match call {
            Call::Permissions => &["2022-04-01"][..],
            _ if is_compute => &["2024-07-01"],
            _ => &NETWORK_VERSIONS,
        };
        if !version.is_some_and(|version| versions.contains(&version.as_str())) {
            return Some(error(
                400,
                "InvalidApiVersionParameter",
                "The api-version is invalid.",
            ));
        }
        let group = format!("/subscriptions/{SUBSCRIPTION}/resourcegroups/{RESOURCE_GROUP}/");
        if call != Call::Poll && !request.uri().path().to_lowercase().starts_with(&group) {
            return Some(error(
                404,
                "ResourceGroupNotFound",
                "The resource group could not be found.",
            ));
        }
        let action = match call {
            Call::List => LIST,
            Call::Read => READ,
            Call::Write => WRITE,
            Call::Poll => POLL,
            Call::Nic => NICS,
            Call::Permissions => ASK,
            Call::Vm => VM,
            Call::VmParent => VM_PARENT,
            Call::Token => "",
        };
        if !self.allows(action) {
            return Some(error(
                403,
                "AuthorizationFailed",
                "The client does not have authorization.",
            ));
        }
        let balancer = target.split('/').next().filter(|name| !name.is_empty());
        if !is_compute && balancer.is_some_and(|name| !self.balancers.contains_key(name)) {
            return Some(error(404, "NotFound", "The load balancer was not found."));
        }
        // Reads: 250, refilled at 25 a second. Writes: 200, at 10.
        let (size, cost) = if call == Call::Write {
            (200, millis(100))
        } else {
            (250, millis(40))
        };
        let (bucket, now) = (
            &mut self.buckets[usize::from(call == Call::Write)],
            Instant::now(),
        );
        let full = bucket.map_or(now, |full| full.max(now)) + cost;
        if full > now + cost * size {
            return Some(throttled(1));
        }
        *bucket = Some(full);
        None
    }

    fn allows(&self, action: &str) -> bool {
        !self.revoked.iter().any(|suffix| action.ends_with(suffix))
    }

    fn read(&self, call: Call, target: &str, request: &http::Request) -> Response {
        let path = request.uri().path();
        let last = path.rsplit('/').next().unwrap();
        let (items, size): (Vec<Value>, _) = match call {
            Call::List => {
                let balancer = |name| self.balancer_json(name);
                (
                    self.balancers
                        .keys()
                        .map(String::as_str)
                        .map(balancer)
                        .collect(),
                    PAGE,
                )
            }
            Call::Read => {
                let names = self.balancers[target].pools.keys();
                (
                    names
                        .map(|name| self.pool_json(&format!("{target}/{name}")))
                        .collect(),
                    PAGE,
                )
            }
            Call::Nic if last.eq_ignore_ascii_case("networkInterfaces") => {
                (self.nics.clone(), NIC_PAGE)
            }
            Call::Nic => {
                let nic = self
                    .nics
                    .iter()
                    .find(|nic| nic["id"].as_str().unwrap().eq_ignore_ascii_case(path));
                let missing = || error(404, "NotFound", "The NIC was not found.");
                return nic.map_or_else(missing, |nic| reply(200, nic.to_string()));
            }
            Call::Poll => {
                let status = &self.operations[last.parse::<usize>().unwrap()].1;
                return with_header(reply(200, status.to_string()), "retry-after", "10");
            }
            _ => {
                let all = [LIST, READ, WRITE, JOIN, NICS, ASK, POLL, VM, VM_PARENT];
                let revoked: Vec<_> = all
                    .into_iter()
                    .filter(|action| !self.allows(action))
                    .collect();
                (
                    vec![
                        json!({"actions": ["Microsoft.Network/*", "Microsoft.Compute/*/read"], "notActions": revoked}),
                    ],
                    PAGE,
                )
            }
        };
        let query = form(request.uri().query().unwrap_or_default());
        let start = query.get("skip").map_or(0, |skip| skip.parse().unwrap());
        let mut page = json!({"value": items.iter().skip(start).take(size).collect::<Vec<_>>()});
        if start + size < items.len() {
            let (base, version) = (&self.link_base, &query["api-version"]);
            page["nextLink"] =
                format!("{base}{path}?api-version={version}&skip={}", start + size).into();
        }
        reply(200, page.to_string())
    }

    fn write(
        &mut self,
        shared: &Arc<Mutex<Self>>,
        path: &str,
        request: &http::Request,
        ending: Ending,
    ) -> Response {
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        if !body["properties"]["virtualNetwork"].is_null() && !self.allows(JOIN) {
            return error(
                403,
                "LinkedAuthorizationFailed",
                "The client lacks a right on a linked scope.",
            );
        }
        let operation = match self.put(path, header(request, "if-match"), &body) {
            Ok(operation) => operation,
            Err((status, code)) => return error(status, code, "The write was not accepted."),
        };
        let (state, latency) = (Arc::downgrade(shared), self.latency);
        self.timers.push(task::spawn(async move {
            tokio::time::sleep(latency).await;
            if let Some(state) = state.upgrade() {
                state.lock().unwrap().finish(operation, ending);
            }
        }));
        let url = format!(
            "{}/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Network/locations/lab/operations/{operation}?api-version={}&c={}",
            self.link_base,
            NETWORK_VERSIONS[0],
            "x".repeat(4000),
        );
        let response = reply(200, self.pool_json(path).to_string());
        with_header(
            with_header(response, "azure-asyncoperation", &url),
            "retry-after",
            "10",
        )
    }
}

fn token(request: &http::Request) -> Response {
    let form = form(&String::from_utf8_lossy(request.body()));
    let has = |key: &str, value: &str| form.get(key).is_some_and(|sent| sent == value);
    let jwt = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
    let federated = has("client_assertion", ASSERTION) && has("client_assertion_type", jwt);
    let is_right = request.uri().path().starts_with(&format!("/{TENANT}/"))
        && has("grant_type", "client_credentials")
        && has("client_id", CLIENT)
        && has("scope", "https://management.core.windows.net//.default")
        && (federated || has("client_secret", SECRET));
    if !is_right {
        let description = "AADSTS7000215: Invalid client secret provided.\r\nTrace ID: 1";
        let body = json!({"error": "invalid_client", "error_description": description, "error_codes": [7000215]});
        return reply(401, body.to_string());
    }
    let body = json!({"access_token": TOKEN, "expires_in": 3600, "ext_expires_in": 3600, "token_type": "Bearer"});
    reply(200, body.to_string())
}

fn form(text: &str) -> HashMap<String, String> {
    let url = reqwest::Url::parse(&format!("http://form/?{text}")).unwrap();
    url.query_pairs().into_owned().collect()
}

fn header<'a>(request: &'a http::Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

fn with_header(mut response: Response, name: &'static str, value: &str) -> Response {
    response.headers_mut().insert(name, value.parse().unwrap());
    response
}

pub(super) fn error(status: u16, code: &str, message: &str) -> Response {
    reply(
        status,
        json!({"error": {"code": code, "message": message}}).to_string(),
    )
}

pub(super) fn throttled(seconds: u64) -> Response {
    let response = error(429, "TooManyRequests", "Too many requests.");
    with_header(response, "retry-after", &seconds.to_string())
}
