//! What one agent process has been told. An invariant may blame it only for what it could know.

use std::collections::{BTreeMap, BTreeSet};

use lastcall_core::agent::Input;
use lastcall_core::pod::Pod;
use lastcall_core::protocol::Node;
use lastcall_core::warning::Shutdown;

use crate::events::{Document, Event};
use crate::pods::uid_of;

#[derive(Default)]
pub struct Told {
    /// The UIDs of all the pods that it has heard of.
    pub pods: BTreeSet<String>,
    /// The pods that an earlier agent had recorded on the Node when this one first saw it.
    pub inherited_pods: Option<BTreeSet<String>>,
    /// It heard of the pods before it had heard the cloud's time.
    pub had_pods_before_time: bool,
    has_cloud_time: bool,
    /// The events that name its VM, by id, each in the last state that it has heard of.
    pub events: BTreeMap<String, Sighting>,
    /// When the last complete reply of the metadata service was written.
    pub imds_as_of: u64,
    /// Every shutdown that ended before this time is known to be over.
    pub logind_as_of: u64,
    /// The ids of the events in the notices that it has seen go, until each event changes.
    pub dismissed: BTreeSet<String>,
}

pub struct Sighting {
    pub event: Event,
    /// The event has changed since the agent saw a notice for it go.
    pub changed_after_dismissal: bool,
}

impl Told {
    pub fn on_input(&mut self, now: u64, input: &Input) {
        match input {
            Input::Pod(pod) => self.on_pods(std::slice::from_ref(pod)),
            Input::PodsListed(pods) => self.on_pods(pods),
            Input::Node(node) | Input::NodeListed(Some(node)) => {
                self.inherited_pods
                    .get_or_insert_with(|| pods_in_notice(node));
            }
            Input::Shutdown(Shutdown::NotPending) => self.logind_as_of = now + 1,
            _ => {}
        }
    }

    fn on_pods(&mut self, pods: &[Pod]) {
        self.pods.extend(pods.iter().map(|pod| pod.uid.clone()));
        self.had_pods_before_time |= !self.has_cloud_time;
    }

    pub fn on_document(&mut self, vm: usize, document: &Document) {
        self.has_cloud_time = true;
        if !document.incomplete {
            self.imds_as_of = document.written_at;
            let is_listed = |id: &String| document.events_of(vm).any(|event| event.id == *id);
            self.events.retain(|id, _| is_listed(id));
            self.dismissed.retain(is_listed);
        }
        for event in document.events_of(vm) {
            let known = self.events.entry(event.id.clone()).or_insert(Sighting {
                event: event.clone(),
                changed_after_dismissal: false,
            });
            let terms = |event: &Event| (event.reason, event.deadline, event.started);
            if terms(&known.event) != terms(event) && self.dismissed.remove(&event.id) {
                known.changed_after_dismissal = true;
            }
            known.event = event.clone();
        }
    }
}

fn pods_in_notice(node: &Node) -> BTreeSet<String> {
    let progress = node.notice.get().and_then(|n| n.progress.as_ref());
    let items = progress.iter().flat_map(|progress| &progress.items);
    items.map(|item| uid_of(&item.name).into()).collect()
}
