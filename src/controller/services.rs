//! Tracks which nodes can serve each `LoadBalancer` Service with `externalTrafficPolicy: Local`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use lastcall_core::controller::Input;
use serde::Deserialize;

use super::driver::Driver;
use super::feeds::follow;
use crate::kubernetes::watch::{Change, Scope, Wire};
use crate::kubernetes::{Kube, Meta};

const SERVICE_NAME: &str = "kubernetes.io/service-name";

pub async fn run(kube: Kube, driver: Driver) {
    let cache = Mutex::new(Cache::default());
    let lock = || cache.lock().unwrap_or_else(PoisonError::into_inner);
    let feed = |inputs: Vec<Input>| inputs.into_iter().for_each(|input| driver.feed(input));
    let slices = Scope {
        labels: Some(format!("{SERVICE_NAME},!service.kubernetes.io/headless")),
        ..Scope::default()
    };
    let services = Scope::fields("spec.type=LoadBalancer");
    tokio::join!(
        follow::<WireService>(kube.clone(), services, |change| feed(
            lock().service(change)
        )),
        follow::<WireSlice>(kube.clone(), slices, |change| feed(lock().slice(change))),
    );
}

#[derive(Default)]
struct Cache {
    local: Option<BTreeSet<String>>,
    /// By `namespace/name` of the slice. A Service of any type may become `Local`.
    slices: Option<BTreeMap<String, Slice>>,
}

impl Cache {
    fn service(&mut self, change: Change<Service>) -> Vec<Input> {
        let (name, is_local) = match change {
            Change::Listed(all) => {
                self.local = Some(
                    all.into_iter()
                        .filter(|s| s.is_local)
                        .map(|s| s.name)
                        .collect(),
                );
                return self.everything();
            }
            Change::Applied(service) => (service.name, service.is_local),
            Change::Deleted(service) => (service.name, false),
            Change::Failed(_) => return Vec::new(),
        };
        let local = self.local.get_or_insert_default();
        match is_local {
            true if local.insert(name.clone()) => self.one(&name).into_iter().collect(),
            false if local.remove(&name) => vec![Input::Service(name, None)],
            _ => Vec::new(),
        }
    }

    fn slice(&mut self, change: Change<(String, Slice)>) -> Vec<Input> {
        let (key, new) = match change {
            Change::Listed(all) => {
                self.slices = Some(all.into_iter().collect());
                return self.everything();
            }
            Change::Applied((key, slice)) => (key, Some(slice)),
            Change::Deleted((key, _)) => (key, None),
            Change::Failed(_) => return Vec::new(),
        };
        let slices = self.slices.get_or_insert_default();
        let old = slices.remove(&key);
        let changed = [&old, &new].into_iter().flatten().filter(|_| old != new);
        let touched: BTreeSet<_> = changed.map(|slice| slice.service.clone()).collect();
        slices.extend(new.map(|slice| (key, slice)));
        touched.iter().filter_map(|name| self.one(name)).collect()
    }

    fn everything(&self) -> Vec<Input> {
        let (Some(local), Some(_)) = (&self.local, &self.slices) else {
            return Vec::new();
        };
        let all = local.iter().map(|name| (name.clone(), self.nodes(name)));
        vec![Input::Services(all.collect())]
    }

    fn one(&self, name: &str) -> Option<Input> {
        let is_local = self.local.as_ref()?.contains(name);
        is_local.then(|| Input::Service(name.into(), Some(self.nodes(name))))
    }

    fn nodes(&self, service: &str) -> BTreeSet<String> {
        let namespace = service.split_inclusive('/').next().unwrap_or_default();
        (self
            .slices
            .iter()
            .flat_map(|slices| slices.range(namespace.to_owned()..)))
        .take_while(|(key, _)| key.starts_with(namespace))
        .filter(|(_, slice)| slice.service == service)
        .flat_map(|(_, slice)| slice.nodes.split_whitespace().map(str::to_owned))
        .collect()
    }
}

struct Service {
    name: String,
    is_local: bool,
}

#[derive(PartialEq)]
struct Slice {
    service: String,
    /// Those with a ready endpoint, as one text: a large cluster has very many.
    nodes: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct WireService {
    metadata: Meta,
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    external_traffic_policy: String,
    /// Set where something other than Azure's load balancer serves it.
    load_balancer_class: Option<String>,
}

impl Wire for WireService {
    type Api = k8s_openapi::api::core::v1::Service;
    type View = Service;
}

impl From<WireService> for Service {
    fn from(WireService { metadata, spec }: WireService) -> Self {
        Self {
            name: format!("{}/{}", metadata.namespace, metadata.name),
            is_local: spec.external_traffic_policy == "Local" && spec.load_balancer_class.is_none(),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct WireSlice {
    metadata: Meta,
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    node_name: Option<String>,
    conditions: Conditions,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Conditions {
    /// Absent means ready.
    ready: Option<bool>,
    terminating: Option<bool>,
}

impl Wire for WireSlice {
    type Api = k8s_openapi::api::discovery::v1::EndpointSlice;
    type View = (String, Slice);
}

impl From<WireSlice> for (String, Slice) {
    fn from(
        WireSlice {
            metadata,
            endpoints,
        }: WireSlice,
    ) -> Self {
        let serves = |c: &Conditions| c.ready != Some(false) && c.terminating != Some(true);
        let ready = endpoints
            .into_iter()
            .flatten()
            .filter(|e| serves(&e.conditions));
        let nodes: BTreeSet<_> = ready.filter_map(|endpoint| endpoint.node_name).collect();
        let service = metadata.labels.get(SERVICE_NAME).map_or("", String::as_str);
        let slice = Slice {
            service: format!("{}/{service}", metadata.namespace),
            nodes: Vec::from_iter(nodes).join(" "),
        };
        (format!("{}/{}", metadata.namespace, metadata.name), slice)
    }
}
