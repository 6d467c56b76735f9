//! A backend pool as Azure gives it. All of its JSON is kept, since a PUT drops whatever is left out.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::arm_error::ArmError;
use super::ids::Owner;

/// The admin states that lastcall writes to an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
pub enum AdminState {
    /// The health probe decides. This, never `Up`, undoes `Down`.
    None,
    Down,
}

/// A pool's `provisioningState`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provisioning {
    /// The only state in which the entries are known to be in force.
    #[default]
    Succeeded,
    Updating,
    Failed,
}

/// A backend pool of a load balancer.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WirePool")]
pub struct Pool {
    pub name: String,
    pub etag: String,
    pub provisioning: Provisioning,
    pub has_rules: bool,
    /// The lower-case ids of the load-balancing rules that use the pool.
    pub rules: Vec<String>,
    pub entries: Vec<Entry>,
    /// The lower-case id of an IP-based pool's virtual network.
    pub virtual_network: Option<String>,
    /// Why some entries' NICs could not be traced to their VMs.
    pub untraced: Option<ArmError>,
    pub rest: Rest,
}

/// The fields that only go back to Azure. Long lists are text, at a tenth of a tree's memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rest {
    top: Map<String, Value>,
    properties: Map<String, Value>,
    ip_configurations: Option<Vec<Text>>,
}

/// One backend of a pool, named by its IP address or by its NIC.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub struct Entry {
    pub name: Box<str>,
    pub ip: Option<IpAddr>,
    pub owner: Option<Owner>,
    pub down: bool,
    pub json: Box<str>,
}

impl Pool {
    /// The body of a PUT that sets the entries at these indexes and changes nothing else.
    pub fn body_with(&self, changes: &[(usize, AdminState)]) -> String {
        let mut entries: Vec<_> = self.entries.iter().map(|e| Text(e.json.clone())).collect();
        for &(index, state) in changes {
            if let Some(entry) = entries.get_mut(index) {
                *entry = entry.with(state);
            }
        }
        let mut properties = members(&self.rest.properties);
        properties.push(list("loadBalancerBackendAddresses", &entries));
        let configurations = self.rest.ip_configurations.iter();
        properties.extend(configurations.map(|all| list("backendIPConfigurations", all)));
        let mut top = members(&self.rest.top);
        top.push(format!(r#""properties":{{{}}}"#, properties.join(",")));
        format!("{{{}}}", top.join(","))
    }
}

fn members(object: &Map<String, Value>) -> Vec<String> {
    let member = |(key, value): (&String, &Value)| format!("{}:{value}", json!(key));
    object.iter().map(member).collect()
}

fn list(key: &str, items: &[Text]) -> String {
    let items: Vec<_> = items.iter().map(|item| &*item.0).collect();
    format!(r#""{key}":[{}]"#, items.join(","))
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Value")]
struct Text(Box<str>);

impl Text {
    fn with(&self, state: AdminState) -> Self {
        let mut entry: Value = serde_json::from_str(&self.0).unwrap_or_default();
        let Some(properties) = entry.get_mut("properties").and_then(Value::as_object_mut) else {
            return self.clone();
        };
        let state: &str = state.into();
        properties.insert("adminState".into(), state.into());
        entry.into()
    }
}

impl From<Value> for Text {
    fn from(value: Value) -> Self {
        Self(value.to_string().into())
    }
}

impl From<Value> for Entry {
    fn from(entry: Value) -> Self {
        let properties = &entry["properties"];
        let configuration = properties["networkInterfaceIPConfiguration"]["id"].as_str();
        let state = properties["adminState"].as_str().unwrap_or_default();
        Self {
            name: entry["name"].as_str().unwrap_or_default().into(),
            ip: properties["ipAddress"]
                .as_str()
                .and_then(|ip| ip.parse().ok()),
            owner: configuration.and_then(Owner::of_ip_configuration),
            down: state.eq_ignore_ascii_case("down"),
            json: entry.to_string().into(),
        }
    }
}

#[derive(Deserialize)]
struct WirePool {
    #[serde(default)]
    properties: WireProperties,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
struct WireProperties {
    #[serde(rename = "loadBalancerBackendAddresses")]
    entries: Option<Vec<Entry>>,
    #[serde(rename = "backendIPConfigurations")]
    ip_configurations: Option<Vec<Text>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl From<WirePool> for Pool {
    fn from(WirePool { properties, rest }: WirePool) -> Self {
        let text = |key| rest.get(key).and_then(Value::as_str).unwrap_or_default();
        let property = |key| properties.rest.get(key).unwrap_or(&Value::Null);
        let state = property("provisioningState")
            .as_str()
            .map(str::to_lowercase);
        let id_of = |resource: &Value| resource["id"].as_str().map(str::to_lowercase);
        let rules = property("loadBalancingRules")
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let entries = properties.entries.unwrap_or_default();
        // The Azure CLI names the network on each entry instead.
        let on_an_entry = || {
            let entry = entries.iter().find(|entry| entry.ip.is_some())?;
            let entry: Value = serde_json::from_str(&entry.json).ok()?;
            id_of(&entry["properties"]["virtualNetwork"])
        };
        Self {
            name: text("name").into(),
            etag: text("etag").into(),
            provisioning: match state.as_deref() {
                Some("succeeded") | None => Provisioning::Succeeded,
                Some("failed" | "canceled") => Provisioning::Failed,
                Some(_) => Provisioning::Updating,
            },
            has_rules: !rules.is_empty(),
            rules: rules.iter().filter_map(id_of).collect(),
            virtual_network: id_of(property("virtualNetwork")).or_else(on_an_entry),
            entries,
            untraced: None,
            rest: Rest {
                top: rest,
                properties: properties.rest,
                ip_configurations: properties.ip_configurations,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_network_is_found_on_the_pool_or_on_its_entries() {
        let named = json!({"ipAddress": "10.0.0.4", "virtualNetwork": {"id": "/Net"}});
        let on_entry = json!({"loadBalancerBackendAddresses": [{"properties": named}]});
        for properties in [named, on_entry] {
            let pool: Pool = serde_json::from_value(json!({"properties": properties})).unwrap();
            assert_eq!(pool.virtual_network.as_deref(), Some("/net"));
        }
    }

    #[test]
    fn a_write_changes_one_field_and_keeps_all_the_others() {
        let group = "/subscriptions/S/resourceGroups/G/providers";
        let vm = format!("{group}/Microsoft.Compute/virtualMachineScaleSets/s/virtualMachines/1");
        let nic = format!("{group}/Microsoft.Network/networkInterfaces/n");
        let by_nic = |id: &str| {
            let id = format!("{id}/ipConfigurations/c");
            json!({"properties": {"networkInterfaceIPConfiguration": {"id": id}}})
        };
        let mut wire = json!({
            "name": "p", "etag": "W/\"1\"", "new \"field\"": [1, {"a": null}],
            "properties": {
                "provisioningState": "Updating", "drainPeriodInSeconds": 30,
                "backendIPConfigurations": [{"id": "x"}], "loadBalancingRules": [{"id": "r"}],
                "loadBalancerBackendAddresses": [
                    {"name": "a", "properties": {"ipAddress": "FD00:0::4", "adminState": "Down"}},
                    by_nic(&format!("{vm}/networkInterfaces/n")),
                    by_nic(&nic),
                    7,
                ],
            },
        });
        let pool: Pool = serde_json::from_str(&wire.to_string()).unwrap();
        assert!(pool.has_rules && pool.provisioning == Provisioning::Updating);
        assert_eq!(pool.entries[0].ip, "fd00::4".parse().ok());
        assert_eq!(
            pool.entries[1].owner,
            Some(Owner::Vm(vm.to_lowercase().into()))
        );
        assert_eq!(
            pool.entries[2].owner,
            Some(Owner::Nic(nic.to_lowercase().into()))
        );

        let (none, down) = (AdminState::None, AdminState::Down);
        let body = pool.body_with(&[(0, none), (1, down), (3, down), (9, down)]);
        let entries = &mut wire["properties"]["loadBalancerBackendAddresses"];
        entries[0]["properties"]["adminState"] = "None".into();
        entries[1]["properties"]["adminState"] = "Down".into();
        assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), wire);
    }
}
