//! What one agent process has been told. An invariant may blame it only for what it could know.

use std::collections::{BTreeMap, BTreeSet};

use lastcall_core::agent::Input;
use lastcall_core::warning::Shutdown;

use crate::events::{Document, Event};

#[derive(Default)]
pub struct Told {
    /// The UIDs of all the pods that it has heard of.
    pub pods: BTreeSet<String>,
    /// The events that name its VM, by id, each in the last state that it has heard of.
    pub events: BTreeMap<String, Sighting>,
    /// When the last complete reply of the metadata service was written.
    pub imds_as_of: u64,
    /// Every shutdown that ended before this time is known to be over.
    pub logind_as_of: u64,
    /// The ids of the events that it was draining for when it saw a notice go, until each changes.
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
            Input::Pod(pod) => self.pods.extend([pod.uid.clone()]),
            Input::PodsListed(pods) => self.pods.extend(pods.iter().map(|pod| pod.uid.clone())),
            Input::Shutdown(Shutdown::NotPending) => self.logind_as_of = now + 1,
            _ => {}
        }
    }

    pub fn on_document(&mut self, vm: usize, document: &Document) {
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
