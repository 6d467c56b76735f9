//! Keeps the cluster as the topology rules read it, so that applying them needs no copy of it.

use lastcall_core::topology::{Cluster, Node, Service};

use crate::kubernetes::topology::{Slice, is_api_server, join};
use crate::kubernetes::watch::Change;

const UNREAD: &str = "the Services and their endpoints have not been read";

/// Each method that takes a change returns whether anything that the rules read may have changed.
pub struct TopologyCache {
    /// The Nodes and the Services are in the order of their names.
    cluster: Cluster,
    has_nodes: bool,
    /// The Services wait here until their slices have been listed too. Without those, they would pass
    /// for Services that lose nothing.
    early_services: Option<Vec<Service>>,
    slices: Option<Vec<Slice>>,
}

impl Default for TopologyCache {
    fn default() -> Self {
        Self {
            cluster: Cluster {
                nodes: Vec::new(),
                services: Err(UNREAD.into()),
            },
            has_nodes: false,
            early_services: None,
            slices: None,
        }
    }
}

impl TopologyCache {
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn has_nodes(&self) -> bool {
        self.has_nodes
    }

    /// The cached state of the same object.
    pub fn known(&self, node: &Node) -> Option<&Node> {
        let nodes = &self.cluster.nodes;
        let place = nodes.binary_search_by(|it| it.name.cmp(&node.name)).ok()?;
        nodes.get(place).filter(|known| known.uid == node.uid)
    }

    pub fn node(&mut self, change: Change<Node>) -> bool {
        self.has_nodes |= matches!(change, Change::Listed(_));
        apply(&mut self.cluster.nodes, change, |a, b| a.name.cmp(&b.name))
    }

    pub fn service(&mut self, mut change: Change<Service>) -> bool {
        let slices = self.slices.as_deref().unwrap_or_default();
        match &mut change {
            Change::Listed(all) => {
                all.retain(|service| !is_api_server(service));
                all.iter_mut().for_each(|service| join(service, slices));
                self.early_services = self.cluster.services.is_err().then(Vec::new);
            }
            Change::Applied(service) if is_api_server(service) => return false,
            Change::Applied(service) => join(service, slices),
            Change::Deleted(_) | Change::Failed(_) => {}
        }
        let by_name = |a: &Service, b: &Service| name(a).cmp(&name(b));
        let changed = services(&mut self.cluster, &mut self.early_services)
            .is_some_and(|services| apply(services, change, by_name));
        self.publish_services();
        changed
    }

    pub fn slice(&mut self, change: Change<Slice>) -> bool {
        let slices = self.slices.get_or_insert_default();
        let mut owners = Vec::new();
        if let Change::Applied(slice) | Change::Deleted(slice) = &change {
            // A slice's label can be changed to name another Service.
            if slices.binary_search_by(|it| it.order(slice)).is_err() {
                owners.extend(slices.extract_if(.., |it| it.uid == slice.uid));
            }
            owners.push(slice.clone());
        }
        let changed = apply(slices, change, Slice::order) || owners.len() > 1;
        if let Some(services) = services(&mut self.cluster, &mut self.early_services) {
            if owners.is_empty() {
                services.iter_mut().for_each(|it| join(it, slices));
            }
            for slice in owners {
                if let Ok(place) = services.binary_search_by_key(&slice.owner(), name) {
                    join(&mut services[place], slices);
                }
            }
        }
        self.publish_services();
        changed
    }

    fn publish_services(&mut self) {
        if let Some(services) = self.early_services.take_if(|_| self.slices.is_some()) {
            self.cluster.services = Ok(services);
        }
    }
}

fn services<'a>(
    cluster: &'a mut Cluster,
    early: &'a mut Option<Vec<Service>>,
) -> Option<&'a mut Vec<Service>> {
    cluster.services.as_mut().ok().or(early.as_mut())
}

fn name(service: &Service) -> (&str, &str) {
    (&service.namespace, &service.name)
}

fn apply<T: PartialEq>(
    all: &mut Vec<T>,
    change: Change<T>,
    order: impl Fn(&T, &T) -> std::cmp::Ordering,
) -> bool {
    let place = |object: &T| all.binary_search_by(|it| order(it, object));
    match change {
        Change::Listed(listed) => {
            *all = listed;
            all.sort_unstable_by(&order);
        }
        Change::Applied(object) => match place(&object) {
            Ok(place) if all[place] == object => return false,
            Ok(place) => all[place] = object,
            Err(place) => all.insert(place, object),
        },
        Change::Deleted(object) => match place(&object) {
            Ok(place) => drop(all.remove(place)),
            Err(_) => return false,
        },
        Change::Failed(_) => return false,
    }
    true
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{from_value, json};

    use super::*;
    use crate::kubernetes::endpoint_slices::WireSlice;
    use crate::kubernetes::topology::Objects;

    fn slice(uid: u8, service: u8, node: u8) -> Slice {
        let labels = json!({"kubernetes.io/service-name": service.to_string()});
        let metadata = json!({"uid": uid.to_string(), "namespace": "shop", "labels": labels});
        let endpoints = json!([{"nodeName": node.to_string()}]);
        let wire = from_value::<WireSlice>(json!({"metadata": metadata, "endpoints": endpoints}));
        wire.unwrap().into()
    }

    fn service(name: u8) -> Service {
        Service {
            namespace: "shop".into(),
            name: name.to_string(),
            ..Service::default()
        }
    }

    /// Lists, deletes or applies. The first step lists, and the last object is never deleted.
    fn change<T: Clone>(all: &mut BTreeMap<u8, T>, key: u8, object: T, kind: u8) -> Change<T> {
        if kind == 0 || all.is_empty() {
            all.insert(key, object);
            return Change::Listed(all.values().cloned().collect());
        }
        if kind == 1
            && all.len() > 1
            && let Some(last) = all.remove(&key)
        {
            return Change::Deleted(last);
        }
        all.insert(key, object.clone());
        Change::Applied(object)
    }

    #[test]
    fn after_any_changes_it_has_what_a_fresh_list_gives() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut services, mut slices) = (BTreeMap::new(), BTreeMap::new());
            let mut cache = TopologyCache::default();
            for _ in 0..40 {
                let before = cache.cluster().clone();
                let [key, owner, node, kind] = [(); 4].map(|()| random.u8(..4));
                let changed = if random.bool() {
                    cache.service(change(&mut services, key, service(key), kind))
                } else {
                    cache.slice(change(&mut slices, key, slice(key, owner, node), kind))
                };
                let fresh = Objects {
                    services: services.values().cloned().collect(),
                    slices: slices.values().cloned().collect(),
                    ..Objects::default()
                };
                let cached = cache.cluster().services.clone();
                assert_eq!(
                    cached.ok(),
                    fresh.into_cluster().services.ok(),
                    "seed {seed}"
                );
                assert!(changed || before == *cache.cluster(), "seed {seed}");
            }
        }
    }
}
