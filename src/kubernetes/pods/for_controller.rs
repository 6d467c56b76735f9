//! Turns a pod into what the controller's rules for workloads read.

use std::collections::BTreeMap;

use lastcall_core::workloads::{
    Lifecycle, Notification, Owner, Ownership, Resources, TEMPLATE_HASH, Traits, WorkloadPod,
};

use super::{ContainerSpec, WirePod};
use crate::kubernetes::intern::{self, Interner};
use crate::kubernetes::{meta, quantity};

/// A container waits for these reasons on its way up. Any other reason is an error.
const USUAL_WAITS: [&str; 3] = ["", "ContainerCreating", "PodInitializing"];

static OWNERS: Interner<Owner> = Interner::new();
static TRAITS: Interner<Traits> = Interner::new();
static USAGES: Interner<Resources> = Interner::new();

impl From<WirePod> for WorkloadPod {
    fn from(pod: WirePod) -> Self {
        let name = |text: Option<String>| text.as_deref().map(intern::name);
        let (lifecycle, is_withdrawn) = (pod.lifecycle(), pod.readiness().is_withdrawn());
        let traits = TRAITS.share(Traits {
            ownership: pod.ownership(),
            has_writable_claim: pod.has_writable_claim(),
            usage: USAGES.share(pod.usage()),
            namespace: intern::name(&pod.metadata.namespace),
            labels: intern::labels(pod.metadata.labels),
            released_for: name(pod.metadata.annotations.released),
            priority_class: intern::name(&pod.spec.priority_class_name),
            notification: Notification {
                reason: name(pod.metadata.annotations.reason),
                deadline: name(pod.metadata.annotations.deadline),
            },
        });
        Self {
            uid: pod.metadata.uid.into(),
            name: pod.metadata.name.into(),
            resource_version: pod.metadata.resource_version.into(),
            node: intern::name(&pod.spec.node_name),
            lifecycle,
            is_withdrawn,
            traits,
        }
    }
}

impl WirePod {
    /// A pod whose label someone has put back is its ReplicaSet's again, whatever its annotation says.
    fn ownership(&self) -> Ownership {
        let convert = |owner: &meta::Owner| {
            OWNERS.share(Owner {
                kind: owner.kind.clone(),
                name: owner.name.clone(),
                uid: owner.uid.clone(),
            })
        };
        let owners = &self.metadata.owner_references;
        if let Some(controller) = owners.iter().find(|owner| owner.controller) {
            return Ownership::Controlled(convert(controller));
        }
        match self.controller() {
            Some(owner) if !self.metadata.labels.contains_key(TEMPLATE_HASH) => {
                Ownership::Released(convert(owner))
            }
            _ => Ownership::None,
        }
    }

    fn lifecycle(&self) -> Lifecycle {
        let status = &self.status;
        let has_no_node = status.nominated_node_name.is_empty()
            && status.conditions.iter().any(|condition| {
                condition.r#type == "PodScheduled" && condition.reason == "Unschedulable"
            });
        let has_failed = self.containers().any(|container| {
            let wait = container.state.waiting.as_ref();
            container.last_state.terminated.is_some()
                || wait.is_some_and(|wait| !USUAL_WAITS.contains(&wait.reason.as_str()))
        });
        if matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            Lifecycle::Ended
        } else if self.metadata.deletion_timestamp.is_some() {
            Lifecycle::Terminating
        } else if status.conditions.iter().any(|it| it.affirms("Ready")) {
            Lifecycle::Ready
        } else if has_no_node && self.spec.node_name.is_empty() {
            Lifecycle::Unschedulable
        } else if has_failed {
            Lifecycle::Failing
        } else {
            Lifecycle::Starting
        }
    }

    /// A claim counts as writable unless the volume says `readOnly`, or it is mounted and every mount does.
    fn has_writable_claim(&self) -> bool {
        let spec = &self.spec;
        spec.volumes.iter().any(|volume| {
            let containers = spec.containers.iter().chain(&spec.init_containers);
            let mounts = containers.flat_map(|container| &container.volume_mounts);
            let mut mounts = mounts.filter(|it| it.name == volume.name).peekable();
            let is_only_read = mounts.peek().is_some() && mounts.all(|mount| mount.read_only);
            let claim = volume.persistent_volume_claim.as_ref();
            claim.is_some_and(|claim| !claim.read_only && !is_only_read)
        })
    }

    /// Sidecars run beside the containers. Other init containers run before them, one at a time.
    fn usage(&self) -> Resources {
        let is_sidecar = |it: &&ContainerSpec| it.restart_policy.as_deref() == Some("Always");
        let init = self.spec.init_containers.iter();
        let (sidecars, init): (Vec<_>, Vec<_>) = init.partition(is_sidecar);
        let mut usage = BTreeMap::from([("pods".to_owned(), 1000u64)]);
        for (name, amount) in self
            .spec
            .containers
            .iter()
            .chain(sidecars)
            .flat_map(amounts)
        {
            let sum = usage.entry(name).or_default();
            *sum = sum.saturating_add(amount);
        }
        for (name, amount) in init.into_iter().flat_map(amounts) {
            let most = usage.entry(name).or_default();
            *most = amount.max(*most);
        }
        usage.into_iter().collect()
    }
}

/// A container's requests and limits, under the names that a quota gives them.
fn amounts(container: &ContainerSpec) -> impl Iterator<Item = (String, u64)> {
    let resources = &container.resources;
    let requests = resources.requests.iter().map(|it| ("requests", it));
    let limits = resources.limits.iter().map(|it| ("limits", it));
    requests.chain(limits).filter_map(|(kind, (name, amount))| {
        Some((format!("{kind}.{name}"), quantity::millis(amount)?))
    })
}
