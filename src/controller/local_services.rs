//! Tracks which nodes can serve each `LoadBalancer` Service with `externalTrafficPolicy: Local`.

use std::collections::{BTreeMap, BTreeSet};

use lastcall_core::controller::Input;
use lastcall_core::name::Name;

use crate::kubernetes::endpoint_slices::WireSlice;
use crate::kubernetes::intern;
use crate::kubernetes::services::WireService;
use crate::kubernetes::watch::Change;

/// Joins Services to their EndpointSlices. Each part is `None` until it has been listed.
#[derive(Default)]
pub struct LocalServices {
    /// The `namespace/name` of each `Local` Service.
    local: Option<BTreeSet<String>>,
    /// The slices of all Services, since any may become `Local`, by the slice's `namespace/name`.
    slices: Option<BTreeMap<Box<str>, Serving>>,
}

/// What matters here about a Service.
pub struct Service {
    name: String,
    is_local: bool,
}

/// What matters here about an EndpointSlice.
pub struct Slice {
    name: Box<str>,
    /// `None` for a slice that no load balancer can use.
    serving: Option<Serving>,
}

#[derive(PartialEq)]
struct Serving {
    service: Box<str>,
    /// The nodes with a ready endpoint.
    nodes: Box<[Name]>,
}

impl LocalServices {
    /// Applies a change of Services, and returns what the reconcilers need to hear.
    pub fn service(&mut self, change: Change<Service>) -> Vec<Input> {
        let Service { name, is_local } = match change {
            Change::Listed(all) => {
                let local = all.into_iter().filter(|service| service.is_local);
                self.local = Some(local.map(|service| service.name).collect());
                return self.everything();
            }
            Change::Applied(service) => service,
            Change::Deleted(service) => Service {
                is_local: false,
                ..service
            },
            Change::Failed(_) => return Vec::new(),
        };
        let local = self.local.get_or_insert_default();
        if is_local && local.insert(name.clone()) {
            self.one(&name).into_iter().collect()
        } else if !is_local && local.remove(&name) {
            vec![Input::Service(name, None)]
        } else {
            Vec::new()
        }
    }

    /// Applies a change of EndpointSlices, and returns what the reconcilers need to hear.
    pub fn slice(&mut self, change: Change<Slice>) -> Vec<Input> {
        let Slice { name, serving: new } = match change {
            Change::Listed(all) => {
                let usable = all.into_iter().filter_map(|s| Some((s.name, s.serving?)));
                self.slices = Some(usable.collect());
                return self.everything();
            }
            Change::Applied(slice) => slice,
            Change::Deleted(slice) => Slice {
                serving: None,
                ..slice
            },
            Change::Failed(_) => return Vec::new(),
        };
        let slices = self.slices.get_or_insert_default();
        let old = slices.remove(&name);
        let changed = [&old, &new].into_iter().flatten().filter(|_| old != new);
        let touched: BTreeSet<_> = changed.map(|serving| serving.service.clone()).collect();
        slices.extend(new.map(|serving| (name, serving)));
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
        self.slices
            .iter()
            .flat_map(|slices| slices.range(Box::<str>::from(namespace)..))
            .take_while(|(name, _)| name.starts_with(namespace))
            .filter(|(_, serving)| *serving.service == *service)
            .flat_map(|(_, serving)| serving.nodes.iter().map(Name::to_string))
            .collect()
    }
}

impl From<&WireService> for Service {
    fn from(service: &WireService) -> Self {
        Self {
            name: format!("{}/{}", service.metadata.namespace, service.metadata.name),
            is_local: service.is_local() && service.uses_cloud_load_balancer(),
        }
    }
}

impl From<&WireSlice> for Slice {
    fn from(slice: &WireSlice) -> Self {
        let namespace = &slice.metadata.namespace;
        let serving = |service| {
            let nodes: BTreeSet<_> = slice.serving_nodes().collect();
            Serving {
                service: format!("{namespace}/{service}").into(),
                nodes: nodes.into_iter().map(intern::name).collect(),
            }
        };
        Self {
            name: format!("{namespace}/{}", slice.metadata.name).into(),
            serving: slice
                .service()
                .filter(|_| !slice.is_headless())
                .map(serving),
        }
    }
}
