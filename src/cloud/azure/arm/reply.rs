//! Reads the bodies of ARM's replies. No I/O.

use lastcall_core::balancer::{ArmError, ListedBalancer, Pool, ids};
use serde::Deserialize;
use serde_json::Value;

use super::error_reply;
pub use super::json::MAX_BYTES;
use super::json::{field, json};

/// One page of a list.
#[derive(Debug, Deserialize)]
pub struct Page<T> {
    pub value: Vec<T>,
    #[serde(rename = "nextLink")]
    pub next: Option<String>,
}

/// A load balancer, as its resource group lists it.
#[derive(Debug, Deserialize)]
pub struct Balancer {
    pub name: String,
    #[serde(default)]
    sku: Value,
    #[serde(default)]
    properties: Option<BalancerProperties>,
}

#[derive(Debug, Deserialize)]
struct BalancerProperties {
    #[serde(rename = "loadBalancingRules")]
    rules: Option<Vec<Value>>,
}

impl From<Balancer> for ListedBalancer {
    fn from(balancer: Balancer) -> Self {
        let rules = balancer
            .properties
            .and_then(|properties| properties.rules)
            .unwrap_or_default();
        // A rule that is given by its id alone says nothing about its probe.
        let lacks_probe =
            |rule: &&Value| rule["properties"].is_object() && rule["properties"]["probe"].is_null();
        let ids = rules
            .iter()
            .filter(lacks_probe)
            .filter_map(|rule| rule["id"].as_str());
        Self {
            name: balancer.name,
            rules_without_probe: ids.map(str::to_lowercase).collect(),
        }
    }
}

impl Balancer {
    /// The Basic SKU has no admin state.
    pub fn is_usable(&self) -> bool {
        let sku = self.sku["name"].as_str().unwrap_or_default();
        ids::is_name(&self.name) && !sku.eq_ignore_ascii_case("basic")
    }
}

/// A network interface and its VM, both by lower-case id.
#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Nic {
    pub id: String,
    pub vm: Option<String>,
}

impl From<Value> for Nic {
    fn from(nic: Value) -> Self {
        Self {
            id: nic["id"].as_str().unwrap_or_default().to_lowercase(),
            vm: nic["properties"]["virtualMachine"]["id"]
                .as_str()
                .map(str::to_lowercase),
        }
    }
}

/// What one role allows.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Grant {
    pub actions: Vec<String>,
    pub not_actions: Vec<String>,
}

/// The state of the asynchronous operation that a write starts.
#[derive(Debug, PartialEq, Eq)]
pub enum Operation {
    Running,
    Succeeded,
    Failed(ArmError),
}

pub fn balancers(body: &[u8]) -> Result<Page<Balancer>, ArmError> {
    json(body)
}

pub fn pools(body: &[u8]) -> Result<Page<Pool>, ArmError> {
    json(body)
}

pub fn nics(body: &[u8]) -> Result<Page<Nic>, ArmError> {
    json(body)
}

pub fn nic(body: &[u8]) -> Result<Nic, ArmError> {
    json(body)
}

pub fn grants(body: &[u8]) -> Result<Page<Grant>, ArmError> {
    json(body)
}

pub fn operation(body: &[u8]) -> Result<Operation, ArmError> {
    let body: Value = json(body)?;
    let status = field(&body, "status").and_then(Value::as_str);
    Ok(match status.map(str::to_lowercase).as_deref() {
        Some("succeeded") => Operation::Succeeded,
        Some("failed") => Operation::Failed(error_reply::from_operation(false, &body)),
        Some("canceled") => Operation::Failed(error_reply::from_operation(true, &body)),
        _ => Operation::Running,
    })
}

#[cfg(test)]
mod tests {
    use lastcall_core::balancer::ArmErrorKind;

    use super::super::json::too_long;
    use super::*;

    #[test]
    fn only_three_statuses_end_an_operation() {
        let kind = |body: &str| match operation(body.as_bytes()).unwrap() {
            Operation::Failed(error) => error.kind.as_str(),
            Operation::Running => "running",
            Operation::Succeeded => "succeeded",
        };
        let failed = |code| format!(r#"{{"status": "Failed", "error": {{"code": "{code}"}}}}"#);
        assert_eq!(kind(r#"{"status": "Succeeded"}"#), "succeeded");
        assert_eq!(kind(r#"{"status": "Accepted"}"#), "running");
        assert_eq!(kind(r#"{"status": "Canceled"}"#), "busy");
        assert_eq!(kind(&failed("InternalServerError")), "unavailable");
        assert_eq!(kind(&failed("InvalidResourceReference")), "refused");
    }

    #[test]
    fn a_reply_that_is_not_a_list_is_not_an_empty_list() {
        let deep = format!(r#"{{"value": [{{"x": {}"#, "[".repeat(100_000));
        for body in ["{}", "", "null", r#"{"value": 1}"#, &deep] {
            assert_eq!(
                pools(body.as_bytes()).unwrap_err().kind,
                ArmErrorKind::Unavailable
            );
        }
        assert_eq!(pools(&vec![b' '; MAX_BYTES + 1]).unwrap_err(), too_long());
    }
}
