//! ARM resource ids. ARM ignores letter case, so ids are kept in lower case.

use std::fmt;

use crate::text::segment;

/// A resource group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group {
    subscription: String,
    name: String,
}

impl Group {
    pub fn new(subscription: &str, name: &str) -> Option<Self> {
        (is_name(subscription) && is_name(name)).then(|| Self {
            subscription: subscription.to_lowercase(),
            name: name.to_lowercase(),
        })
    }

    /// The group of the resource with this lower-case id.
    pub fn of(id: &str) -> Option<Self> {
        match id.splitn(6, '/').collect::<Vec<_>>()[..] {
            [
                "",
                "subscriptions",
                subscription,
                "resourcegroups",
                name,
                ..,
            ] => Self::new(subscription, name),
            _ => None,
        }
    }

    pub fn subscription(&self) -> &str {
        &self.subscription
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> String {
        let subscription = segment(&self.subscription);
        let name = segment(&self.name);
        format!("/subscriptions/{subscription}/resourceGroups/{name}")
    }

    /// The path of one collection of network resources, such as `loadBalancers`.
    pub fn network(&self, kind: &str) -> String {
        format!("{}/providers/Microsoft.Network/{kind}", self.path())
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "resource group {}", self.name)
    }
}

/// A resource on which the Azure identity needs rights.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Group(Group),
    /// A virtual network, by its lower-case id.
    VirtualNetwork(String),
}

/// Names a load balancer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BalancerId {
    pub group: Group,
    pub name: String,
}

impl BalancerId {
    pub fn pools_path(&self) -> String {
        let balancers = self.group.network("loadBalancers");
        let name = segment(&self.name);
        format!("{balancers}/{name}/backendAddressPools")
    }
}

/// The VM's id, from a Node's `spec.providerID` or from a bare resource id.
pub fn vm_id(provider_id: &str) -> Option<String> {
    let id = provider_id.to_lowercase();
    let id = id.strip_prefix("azure://").unwrap_or(&id);
    let is_vm = id.contains("/providers/microsoft.compute/virtualmachine");
    (is_vm && Group::of(id).is_some()).then(|| id.to_owned())
}

/// What an entry of a NIC-based pool belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Vm(Box<str>),
    /// A NIC that has to be read to learn its VM.
    Nic(Box<str>),
}

impl Owner {
    pub fn of_ip_configuration(id: &str) -> Option<Self> {
        let id = id.to_lowercase();
        let (nic, _) = id.rsplit_once("/ipconfigurations/")?;
        let (parent, _) = nic.rsplit_once("/networkinterfaces/")?;
        if parent.ends_with("/providers/microsoft.network") {
            Some(Self::Nic(nic.into()))
        } else {
            Some(Self::Vm(parent.into()))
        }
    }
}

/// The URL path of the network resource of this `kind` that has the lower-case `id`.
pub fn network_path(id: &str, kind: &str) -> Option<String> {
    let name = id.rsplit('/').next().filter(|name| is_name(name))?;
    Some(format!(
        "{}/{}",
        Group::of(id)?.network(kind),
        segment(name)
    ))
}

/// Whether `name` can stand as one segment of a path.
pub fn is_name(name: &str) -> bool {
    (1..=256).contains(&name.len()) && !matches!(name, "." | "..")
}
