//! What the stand-in IMDS accepts, and what it answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::{Approval, Endpoint, Fault, Request, State, TOKEN, http_date};
use crate::http::{self, Response, reply};
use crate::wait::secs;

const EVENT_VERSIONS: &[&str] = &[
    "2020-07-01",
    "2019-08-01",
    "2019-04-01",
    "2019-01-01",
    "2017-11-01",
    "2017-08-01",
];
const ADVISORY_VERSION: &str = "2024-07-09";
const INSTANCE_VERSIONS: &[&str] = &["2025-04-07", "2023-11-15", "2021-12-13", "2021-02-01"];
const TOKEN_VERSIONS: &[&str] = &["2019-08-01", "2018-02-01"];

type Query = HashMap<String, String>;
type Refusal = (u16, Value);

fn refusal(status: u16, why: &str) -> Refusal {
    (status, json!({"error": why}))
}

pub(super) async fn handle(state: Arc<Mutex<State>>, request: http::Request) -> Option<Response> {
    let (fault, (status, body)) = state.lock().unwrap().receive(&request);
    let mut response = match fault {
        None => reply(status, body),
        Some(Fault::Delay(delay)) => {
            tokio::time::sleep(delay).await;
            reply(status, body)
        }
        Some(Fault::Status(status)) => {
            reply(status, refusal(status, "a fault of the lab").1.to_string())
        }
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Close) => return None,
        Some(Fault::Garbage) => reply(200, &b"<html>\xff\xfe\0"[..]),
        Some(Fault::Body(body)) => reply(200, body),
    };
    let date = http_date(state.lock().unwrap().now());
    response.headers_mut().insert("date", date.parse().unwrap());
    Some(response)
}

fn endpoint(request: &http::Request) -> Result<Endpoint, Refusal> {
    let path = request.uri().path();
    match (request.method().as_str(), path) {
        ("POST", "/metadata/scheduledevents") => Ok(Endpoint::Approval),
        ("GET", "/metadata/scheduledevents") => Ok(Endpoint::Events),
        ("GET", "/metadata/identity/oauth2/token") => Ok(Endpoint::Token),
        ("GET", _) if path.starts_with("/metadata/instance") => Ok(Endpoint::Instance),
        ("GET", _) => Err(refusal(404, "Not found")),
        _ => Err(refusal(405, "Method not allowed")),
    }
}

fn validate(
    request: &http::Request,
    endpoint: Endpoint,
    offers_advisories: bool,
) -> Result<Query, Refusal> {
    if request
        .headers()
        .get("metadata")
        .is_none_or(|value| value != "true")
    {
        return Err(refusal(
            400,
            "Bad request. Required metadata header not specified",
        ));
    }
    if request.headers().contains_key("x-forwarded-for") {
        return Err(refusal(400, "Bad request. Proxies are not supported"));
    }
    let url = reqwest::Url::parse(&format!(
        "http://imds/?{}",
        request.uri().query().unwrap_or_default()
    ))
    .unwrap();
    let query: Query = url.query_pairs().into_owned().collect();
    if query.len() != url.query_pairs().count() {
        return Err(refusal(400, "Bad request. A query parameter is repeated"));
    }
    let versions = match endpoint {
        Endpoint::Events | Endpoint::Approval => EVENT_VERSIONS,
        Endpoint::Instance => INSTANCE_VERSIONS,
        Endpoint::Token => TOKEN_VERSIONS,
    };
    let version = query.get("api-version").map_or("", String::as_str);
    let is_offered =
        offers_advisories && endpoint == Endpoint::Events && version == ADVISORY_VERSION;
    if !versions.contains(&version) && !is_offered {
        let error = "Bad request. api-version is invalid or was not specified in the request";
        return Err((400, json!({"error": error, "newest-versions": versions})));
    }
    Ok(query)
}

impl State {
    fn receive(&mut self, request: &http::Request) -> (Option<Fault>, (u16, String)) {
        let endpoint = endpoint(request);
        let known = endpoint.as_ref().ok().copied();
        let fault = self
            .faults
            .iter_mut()
            .find(|(on, _, left)| Some(*on) == known && *left > 0)
            .map(|(_, fault, left)| {
                *left -= 1;
                fault.clone()
            });
        let lost = !matches!(fault, None | Some(Fault::Delay(_)));
        let answer = endpoint.and_then(|endpoint| {
            let query = validate(request, endpoint, self.offers_advisories)?;
            self.limit_rate(endpoint)?;
            match endpoint {
                Endpoint::Events => Ok(self.events(&query["api-version"])),
                Endpoint::Approval if lost => Ok(String::new()),
                Endpoint::Approval => self.approve(request.body()),
                Endpoint::Instance => self.instance(request.uri().path(), &query),
                Endpoint::Token => self.token(&query),
            }
        });
        let (status, body) = answer.map_or_else(
            |(status, error)| (status, error.to_string()),
            |body| (200, body),
        );
        self.requests.push(Request {
            at: Instant::now(),
            endpoint: known,
            uri: request.uri().to_string(),
            status,
        });
        (fault, (status, body))
    }

    /// Five requests a second for the VM, and twenty more for tokens.
    fn limit_rate(&self, endpoint: Endpoint) -> Result<(), Refusal> {
        let for_token = endpoint == Endpoint::Token;
        let recent = self
            .requests
            .iter()
            .rev()
            .take_while(|request| request.at.elapsed() < secs(1));
        let served = recent.filter(|request| {
            request.status == 200 && (request.endpoint == Some(Endpoint::Token)) == for_token
        });
        if served.count() >= if for_token { 20 } else { 5 } {
            Err(refusal(429, "Too many requests"))
        } else {
            Ok(())
        }
    }

    fn events(&mut self, version: &str) -> String {
        for event in &mut self.events {
            if event.json["EventStatus"] == "Scheduled" && event.deadline <= Instant::now() {
                event.json["EventStatus"] = "Started".into();
                event.json["NotBefore"] = "".into();
                self.incarnation += 1;
            }
        }
        // An old version knows neither the later types nor the later fields.
        let known = |event: &Value| match event["EventType"].as_str() {
            Some("Preempt") => version >= "2017-11-01",
            Some("Terminate") => version >= "2019-01-01",
            Some("SpotRebalanceRecommendation") => version >= ADVISORY_VERSION,
            _ => true,
        };
        let mut events: Vec<_> = self
            .events
            .iter()
            .map(|event| event.json.clone())
            .filter(known)
            .collect();
        for (field, since) in [
            ("Description", "2019-04-01"),
            ("EventSource", "2019-08-01"),
            ("DurationInSeconds", "2020-07-01"),
        ] {
            for event in events.iter_mut().filter(|_| version < since) {
                event.as_object_mut().unwrap().remove(field);
            }
        }
        json!({"DocumentIncarnation": self.incarnation, "Events": events}).to_string()
    }

    fn approve(&mut self, body: &[u8]) -> Result<String, Refusal> {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let ids: Option<Vec<_>> = body["StartRequests"].as_array().and_then(|starts| {
            starts
                .iter()
                .map(|start| start["EventId"].as_str())
                .collect()
        });
        for id in ids.ok_or_else(|| refusal(400, "Bad request. Malformed body"))? {
            let at = Instant::now();
            self.approvals.push(Approval {
                at,
                event_id: id.into(),
            });
            for event in &mut self.events {
                if event.json["EventId"]
                    .as_str()
                    .is_some_and(|own| own.eq_ignore_ascii_case(id))
                {
                    event.deadline = at;
                }
            }
        }
        Ok(String::new())
    }

    fn instance(&self, path: &str, query: &Query) -> Result<String, Refusal> {
        let document = json!({"compute": self.compute});
        let pointer = path
            .trim_start_matches("/metadata/instance")
            .trim_end_matches('/');
        match document.pointer(pointer) {
            None => Err(refusal(404, "Not found")),
            Some(Value::String(leaf))
                if query.get("format").is_some_and(|format| format == "text") =>
            {
                Ok(leaf.clone())
            }
            Some(Value::String(_)) => Err(refusal(400, "Bad request. A leaf needs format=text")),
            Some(branch) => Ok(branch.to_string()),
        }
    }

    fn token(&self, query: &Query) -> Result<String, Refusal> {
        let resource = query
            .get("resource")
            .ok_or_else(|| refusal(400, "invalid_request"))?;
        let now = self.now().as_second();
        let token = json!({
            "access_token": TOKEN,
            "expires_in": "86400",
            "expires_on": (now + 86400).to_string(),
            "not_before": now.to_string(),
            "resource": resource,
            "token_type": "Bearer",
        });
        Ok(token.to_string())
    }
}
