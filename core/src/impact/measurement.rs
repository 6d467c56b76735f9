//! The measurement of one notice: who is affected, and when it is all over.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::darkness::Darkness;
use super::recovery::{Recovery, possible_owners};
use super::scene::{Doom, Scene};
use crate::name::Name;
use crate::protocol::{Fence, Node, Notice, Source};
use crate::record::{Impact, ServiceImpact, WorkloadImpact, fence_after, notice_of};
use crate::time::{Alarm, Moment, Now};
use crate::workloads::{Cache, Fingerprint, Known, Query, WorkloadId, WorkloadPod};

/// No node runs more pods. A notice that names more has been made up.
const MOST_PODS: usize = 1000;

pub struct Measurement {
    node: String,
    notice_id: String,
    /// The Node's UID and boot, unless it was not Ready at the notice.
    life: Option<(String, String)>,
    began: Moment,
    /// How long the drain had been going on when the measurement began.
    head_start: Duration,
    /// When the VM goes, if it really does.
    end: Option<Moment>,
    has_died: bool,
    has_notice: bool,
    /// The node's pods, from when they have been listed until the drain takes them.
    pods: Option<Vec<WorkloadPod>>,
    /// The pods that have been put down to their workloads.
    assigned: BTreeSet<Fingerprint>,
    services: BTreeMap<(Name, Name), Darkness>,
    workloads: BTreeMap<WorkloadId, Recovery>,
    /// The fence that followed the notice, as it was last seen.
    fence: Option<Fence>,
    is_partial: bool,
    /// The drain was under way before this replica could watch it.
    is_late: bool,
}

impl Measurement {
    pub fn begin(now: Moment, node: &Node, notice_id: &str) -> Self {
        Self {
            node: node.name.clone(),
            notice_id: notice_id.into(),
            life: node.ready.then(|| (node.uid.clone(), node.boot_id.clone())),
            began: now,
            head_start: Duration::ZERO,
            end: None,
            has_died: false,
            has_notice: true,
            pods: None,
            assigned: BTreeSet::new(),
            services: BTreeMap::new(),
            workloads: BTreeMap::new(),
            fence: None,
            is_partial: false,
            is_late: false,
        }
    }

    pub fn began(&self) -> Moment {
        self.began
    }

    /// Says that some of the notice's time went unobserved.
    pub fn mark_partial(&mut self) {
        self.is_partial = true;
    }

    /// Says that the beginning went unobserved.
    pub fn mark_late(&mut self) {
        (self.is_partial, self.is_late) = (true, true);
    }

    pub fn fence(&self) -> Option<&Fence> {
        self.fence.as_ref()
    }

    /// Follows a Service that had a ready endpoint on the node. It may have lost its last already.
    pub fn add_service(&mut self, namespace: &Name, name: &Name, dark_since: Option<Moment>) {
        let darkness = dark_since.map_or(Darkness::served(self.began), Darkness::dark_since);
        let key = (namespace.clone(), name.clone());
        self.services.entry(key).or_insert(darkness);
    }

    /// Tells the scene what is becoming of the node. All measurements do so before any samples it.
    pub fn follow_node(&mut self, now: Now, scene: &mut Scene, alarm: &mut Alarm) {
        let node = (scene.node)(&self.node);
        let notice = self.notice(scene);
        self.has_notice = notice.is_some();
        if let Some(notice) = &notice {
            let head_start = notice
                .started
                .map(|at| now.at(self.began).wall.duration_since(at));
            self.head_start = head_start
                .and_then(|it| it.try_into().ok())
                .unwrap_or_default();
            let is_real = notice.reason.ends_the_vm() && !notice.source.is_synthetic();
            self.end = is_real.then(|| now.moment_of(notice.deadline));
            if let Some(fence) = node.and_then(|node| fence_after(node, notice)) {
                self.fenced(now, fence);
            }
        }
        let lives_on = |(uid, boot): &(String, String)| {
            node.is_some_and(|node| node.ready && node.uid == *uid && node.boot_id == *boot)
        };
        self.has_died |= self.end.is_some() && !self.life.as_ref().is_none_or(lives_on);
        let is_off = self.has_died && !node.is_some_and(|node| node.ready);
        let doom = match self.end {
            Some(_) if is_off => Doom::Overdue,
            Some(_) if self.has_died || !self.has_notice => return,
            Some(end) if alarm.reached(end) => Doom::Overdue,
            Some(_) => Doom::Coming,
            None => return,
        };
        scene.doomed.insert(Fingerprint::of(&self.node), doom);
    }

    /// A fence says when the VM really went, which the deadline only foretold.
    fn fenced(&mut self, now: Now, fence: &Fence) {
        self.has_died = true;
        let is_new = self.fence.replace(fence.clone()).is_none();
        if is_new && !self.is_late {
            let ago = Duration::try_from(now.wall.duration_since(fence.went)).unwrap_or_default();
            for darkness in self.services.values_mut() {
                darkness.node_went_at(now.mono - ago);
            }
        }
    }

    fn notice<'a>(&self, scene: &Scene<'a>) -> Option<Cow<'a, Notice>> {
        let notice = notice_of((scene.node)(&self.node)?);
        notice.filter(|notice| notice.id == self.notice_id)
    }

    /// Works out which workloads the notice affects. Their queries can then be opened.
    pub fn find_workloads(&mut self, scene: &Scene) {
        self.read_pods(scene.cache);
        self.assign_pods(self.notice(scene).as_deref());
    }

    pub fn sample(&mut self, now: Moment, scene: &mut Scene) {
        for ((namespace, name), darkness) in &mut self.services {
            darkness.sample(now, namespace, name, scene);
        }
        let cache = scene.cache;
        self.workloads.retain(|id, recovery| {
            let ready = match cache.workload(id) {
                Known::Yes(Some(workload)) => scene.ready_pods(workload).map(|it| (workload, it)),
                Known::Yes(None) => return false,
                Known::NotYet => Known::NotYet,
                Known::Forbidden => Known::Forbidden,
            };
            match ready {
                Known::Yes((workload, ready)) => {
                    recovery.sample(now, &self.node, workload, &ready, scene)
                }
                Known::NotYet => {}
                Known::Forbidden => {
                    self.is_partial = true;
                    return false;
                }
            }
            true
        });
    }

    fn read_pods(&mut self, cache: &Cache) {
        let Some(query) = self.pods_query() else {
            return;
        };
        let listed = cache.pods(&query);
        if !listed.is_awaited() {
            let pods = listed.ok().unwrap_or_default();
            self.pods = Some(pods.into_iter().cloned().collect());
        }
    }

    /// Puts each pod that the drain stops, or that dies with the VM, down to its workload.
    fn assign_pods(&mut self, notice: Option<&Notice>) {
        let Some(pods) = &mut self.pods else { return };
        let takes_all = self.has_died || notice.is_some_and(|n| n.source == Source::NodeEvent);
        let is_taken = |pod: &mut WorkloadPod| {
            let offer = notice.and_then(|n| n.pods.as_ref()?.get(pod.uid.as_str()));
            takes_all || offer.is_some_and(|offer| !offer.stays)
        };
        let mut assign = |name: &str, owners: &dyn Fn() -> Vec<WorkloadId>| {
            if self.assigned.len() < MOST_PODS && self.assigned.insert(Fingerprint::of(name)) {
                for id in owners() {
                    self.workloads.entry(id).or_default().lost += 1;
                }
            }
        };
        for pod in pods.extract_if(.., is_taken) {
            let name = format!("{}/{}", pod.namespace, pod.name);
            assign(&name, &|| Vec::from_iter(pod.workload()));
        }
        pods.shrink_to_fit();

        let items = notice
            .iter()
            .flat_map(|n| &n.progress)
            .flat_map(|p| &p.items);
        let named = items
            .filter(|item| item.kind.is_pod())
            .map(|item| &item.name);
        let removed = self.fence.iter().flat_map(|fence| &fence.pods);
        let removed = Vec::from_iter(removed.map(|pod| format!("{}/{}", pod.namespace, pod.name)));
        for name in named.chain(&removed) {
            let is_it =
                |pod: &&WorkloadPod| name.split_once('/') == Some((&pod.namespace, &pod.name));
            assign(name, &|| match pods.iter().find(is_it) {
                Some(pod) => Vec::from_iter(pod.workload()),
                None => possible_owners(name),
            });
        }
    }

    /// The query for the node's own pods, which is needed only until its first list.
    pub fn pods_query(&self) -> Option<Query> {
        self.pods
            .is_none()
            .then(|| Query::PodsOnNode((&self.node).into()))
    }

    pub fn workloads(&self) -> impl Iterator<Item = &WorkloadId> {
        self.workloads.keys()
    }

    /// How many Services and workloads each sample looks at.
    pub fn size(&self) -> usize {
        self.services.len() + self.workloads.len()
    }

    /// Whether every Service is served and every workload whole.
    pub fn is_settled(&self) -> bool {
        let is_fate_known = self.has_died || !self.has_notice;
        self.pods.is_some()
            && self
                .services
                .values()
                .all(|it| it.is_settled(is_fate_known))
            && self.workloads.values().all(|it| it.whole_since.is_some())
    }

    /// The figures as of the last sample.
    pub fn impact(&self) -> Impact {
        let started = |moment: Moment| (moment + self.head_start).ms_since(self.began);
        let service = |((namespace, name), darkness): (&(Name, Name), &Darkness)| {
            let total = darkness.total(self.has_died);
            ServiceImpact {
                name: format!("{namespace}/{name}"),
                dark_ms: total.ms,
                dark_from_ms: total.from.map(started),
                still_dark: darkness.is_dark(),
            }
        };
        let workload = |(id, recovery): (&WorkloadId, &Recovery)| WorkloadImpact {
            kind: id.kind.to_string(),
            name: format!("{}/{}", id.namespace, id.name),
            whole_ms: recovery.whole_since.map(started),
        };
        // A late measurement cannot tell when a workload that it found whole had become so.
        let is_timed = |it: &Recovery| it.was_seen() && (it.was_seen_short() || !self.is_late);
        let seen = self.workloads.iter().filter(|(_, it)| is_timed(it));
        let mut impact = Impact {
            services: self.services.iter().map(service).collect(),
            workloads: seen.map(workload).collect(),
            partial: self.is_partial || self.pods.is_none(),
        };
        impact.partial |= impact.workloads.len() < self.workloads.len();
        impact.services.sort_by_key(|it| Reverse(it.dark_ms));
        (impact.workloads).sort_by_key(|it| Reverse(it.whole_ms.unwrap_or(u64::MAX)));
        impact
    }
}
