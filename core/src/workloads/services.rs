//! Every Service with its ready endpoints, kept small enough for 150,000 pods.

use std::collections::BTreeMap;

use super::query::Change;
use super::uid::Fingerprint;
use crate::name::Name;
use crate::selector::{Labels, Selector, SelectorIndex};
use crate::time::Moment;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceSpec {
    pub namespace: Name,
    pub name: Name,
    /// There is no selector if Kubernetes does not manage the Service's endpoints.
    pub selector: Option<Selector>,
    /// A load balancer reaches the Service's pods only through their own nodes.
    pub is_local: bool,
    /// `publishNotReadyAddresses`: a pod that is not Ready stays in the endpoints.
    pub publishes_unready: bool,
}

impl ServiceSpec {
    /// Whether the Service selects a pod of its namespace that has these labels.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|s| s.matches(labels))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EndpointSlice {
    pub namespace: Name,
    pub name: Box<str>,
    pub service: Name,
    /// The endpoints that are ready and not terminating.
    pub ready: Box<[Endpoint]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Endpoint {
    pub pod: Fingerprint,
    pub node: Fingerprint,
    /// When the endpoint was seen to become ready. It is zero if that was before the first list.
    pub since: Moment,
}

/// A Service and its slices, which may arrive in either order.
#[derive(Debug, Default)]
pub struct Service {
    spec: Option<ServiceSpec>,
    slices: Vec<(Box<str>, Box<[Endpoint]>)>,
}

impl Service {
    pub fn spec(&self) -> Option<&ServiceSpec> {
        self.spec.as_ref()
    }

    /// A pod is listed once for each IP family.
    pub fn ready_endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.slices.iter().flat_map(|(_, ready)| ready.iter())
    }

    pub fn has_slices(&self) -> bool {
        !self.slices.is_empty()
    }

    fn is_gone(&self) -> bool {
        self.spec.is_none() && self.slices.is_empty()
    }
}

#[derive(Default)]
pub struct ServiceIndex {
    by_namespace: BTreeMap<Name, BTreeMap<Name, Service>>,
}

impl ServiceIndex {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Service> {
        self.by_namespace.get(namespace)?.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Service> {
        self.by_namespace.values().flat_map(BTreeMap::values)
    }

    /// Finds the Services that select a pod of this namespace.
    pub fn selectors(&self, namespace: &str) -> SelectorIndex<'_, Service> {
        let services = self.by_namespace.get(namespace).into_iter();
        index_selectors(services.flat_map(BTreeMap::values))
    }

    /// Finds the Services that select a pod of any namespace.
    pub fn all_selectors(&self) -> SelectorIndex<'_, Service> {
        index_selectors(self.iter())
    }

    pub fn apply_service(&mut self, change: Change<ServiceSpec>) {
        match change {
            Change::Listed(all) => {
                self.change_all(|service| service.spec = None);
                for spec in all {
                    self.apply_service(Change::Applied(spec));
                }
            }
            Change::Applied(spec) => {
                let (namespace, name) = (spec.namespace.clone(), spec.name.clone());
                self.change(&namespace, &name, |service| service.spec = Some(spec));
            }
            Change::Deleted(spec) => {
                self.change(&spec.namespace, &spec.name, |service| service.spec = None);
            }
            Change::Failed(_) => {}
        }
    }

    pub fn apply_slice(&mut self, now: Moment, change: Change<EndpointSlice>) {
        match change {
            Change::Listed(all) => {
                self.change_all(|service| service.slices.clear());
                for slice in all {
                    self.store_slice(None, slice);
                }
            }
            Change::Applied(slice) => self.store_slice(Some(now), slice),
            Change::Deleted(slice) => self.change(&slice.namespace, &slice.service, |service| {
                service.slices.retain(|(name, _)| *name != slice.name);
            }),
            Change::Failed(_) => {}
        }
    }

    fn store_slice(&mut self, now: Option<Moment>, mut slice: EndpointSlice) {
        self.change(&slice.namespace, &slice.service, |service| {
            if let Some(now) = now {
                let known = service.ready_endpoints().map(|old| (old.pod, old.since));
                let known: BTreeMap<_, _> = known.collect();
                for endpoint in &mut slice.ready {
                    endpoint.since = known.get(&endpoint.pod).copied().unwrap_or(now);
                }
            }
            service.slices.retain(|(name, _)| *name != slice.name);
            service.slices.reserve_exact(1);
            service.slices.push((slice.name, slice.ready));
        });
    }

    fn change(&mut self, namespace: &Name, name: &Name, change: impl FnOnce(&mut Service)) {
        let services = self.by_namespace.entry(namespace.clone()).or_default();
        let service = services.entry(name.clone()).or_default();
        change(service);
        if service.is_gone() {
            services.remove(name);
        }
        if services.is_empty() {
            self.by_namespace.remove(namespace);
        }
    }

    fn change_all(&mut self, change: impl Fn(&mut Service)) {
        self.by_namespace.retain(|_, services| {
            services.values_mut().for_each(&change);
            services.retain(|_, service| !service.is_gone());
            !services.is_empty()
        });
    }
}

fn index_selectors<'a>(services: impl Iterator<Item = &'a Service>) -> SelectorIndex<'a, Service> {
    SelectorIndex::new(services.filter_map(|service| {
        let spec = service.spec()?;
        Some((&*spec.namespace, spec.selector.as_ref()?, service))
    }))
}
