//! Keeps the pods' containers running while a shutdown is held.
//!
//! The kubelet's slices conflict with `shutdown.target`, so systemd would stop every container at once. A
//! drop-in orders each new container's scope before `multi-user.target`, which stops after the hold.
//! Older scopes would get it only by a `daemon-reload`, which can cut running pods off from their GPUs.
//! So the hold is ordered after those by name.

use std::collections::BTreeMap;

use super::bus::Bus;
use super::manager;

const PATTERNS: [&str; 2] = ["cri-containerd-*.scope", "crio-*.scope"];
/// Looking up any unknown unit makes systemd notice the new directories.
pub const ADD_DROP_INS: &str = "cd /run/systemd/system && mkdir -p cri-containerd-.scope.d crio-.scope.d && \
    (echo '[Unit]'; echo Before=multi-user.target) | tee cri-containerd-.scope.d/lastcall.conf >crio-.scope.d/lastcall.conf; \
    systemctl show --property=Id lastcall-lookup.service >/dev/null";
pub const REMOVE_DROP_INS: &str = "cd /run/systemd/system && \
    rm -f cri-containerd-.scope.d/lastcall.conf crio-.scope.d/lastcall.conf && \
    rmdir --ignore-fail-on-non-empty cri-containerd-.scope.d crio-.scope.d";

/// Whether each scope has the drop-in's order, so that a scope is read only once.
#[derive(Default)]
pub struct ContainerScopes(BTreeMap<String, bool>);

impl ContainerScopes {
    /// The running scopes that lack the drop-in's order.
    pub async fn unordered(&mut self, bus: &Bus) -> Vec<String> {
        if let Ok(scopes) = manager::active_units(bus, &PATTERNS).await {
            let known = std::mem::take(&mut self.0);
            for scope in scopes {
                let is_ordered = match known.get(&scope) {
                    Some(is_ordered) => *is_ordered,
                    None => manager::is_before(bus, &scope, "multi-user.target").await,
                };
                self.0.insert(scope, is_ordered);
            }
        }
        let unordered = self.0.iter().filter(|(_, is_ordered)| !**is_ordered);
        unordered.map(|(scope, _)| scope.clone()).collect()
    }
}
