//! Measures every notice, and reports its impact some time after its end.
//!
//! Every replica follows the Services, so a handover in mid-drain loses no dark time. The replica
//! that reports a notice's end also reports its impact, early if it stops leading.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use crate::impact::{Measurement, Scene};
use crate::name::Name;
use crate::protocol::Node;
use crate::record::{Record, notice_of};
use crate::time::{Alarm, Moment, Now};
use crate::workloads::{Change, EndpointSlice, Fingerprint, Query, ServiceIndex};

/// All must have been well for this long, since the last eviction takes a moment to show.
const CALM: Duration = Duration::from_secs(2);
/// What has not recovered this long after the end is reported as it is.
const LONGEST_AFTER_END: Duration = Duration::from_mins(5);
/// The first ack and the first replacements go ahead of any list that only a measurement needs.
const LIST_AFTER: Duration = Duration::from_secs(1);
const LISTS_AT_ONCE: usize = 8;
/// Evictions do not wait for the mark, so a Service can go dark this long before its notice is seen.
const LOOK_BACK: Duration = Duration::from_secs(3);
const MOST_REMEMBERED: usize = 1024;
/// Passes are spaced by this much for each thing measured, so that a wave cannot starve the acks.
const PAUSE_FOR_EACH: Duration = Duration::from_micros(100);

#[derive(Default)]
pub struct ImpactLog {
    /// By the node's name and the notice's id.
    entries: BTreeMap<(String, String), Entry>,
    leading: bool,
    knows_endpoints: bool,
    recent_losses: VecDeque<Loss>,
    due: Option<Moment>,
    paused_until: Moment,
}

struct Entry {
    measurement: Measurement,
    has_services: bool,
    /// The end, if this replica has reported it.
    end: Option<(Moment, Box<Record>)>,
    calm_since: Option<Moment>,
}

/// A slice has lost the last of its ready endpoints, which was on `node`.
struct Loss {
    at: Moment,
    node: Fingerprint,
    namespace: Name,
    service: Name,
}

/// What a pass has come to.
#[derive(Default)]
pub struct Pass {
    pub reports: Vec<Record>,
    /// The queries to keep open until the next pass.
    pub queries: BTreeSet<Query>,
}

impl ImpactLog {
    pub fn due(&self) -> Option<Moment> {
        self.due.map(|due| due.max(self.paused_until))
    }

    /// Puts off the next pass.
    pub fn rest_until(&mut self, moment: Moment) {
        self.paused_until = self.paused_until.max(moment);
    }

    /// Notes that something may have changed.
    pub fn look_again(&mut self, now: Moment) {
        if !self.entries.is_empty() {
            self.due = Some(now);
        }
    }

    /// A change calls for a pass at once, since the process may be about to exit.
    pub fn set_leading(&mut self, now: Moment, leading: bool) {
        if std::mem::replace(&mut self.leading, leading) != leading {
            self.paused_until = now;
            self.look_again(now);
        }
    }

    /// Begins to measure the node's notice, unless that has begun.
    pub fn present(&mut self, now: Moment, node: &Node, was_there_at_start: bool) {
        let Some(notice) = notice_of(node) else {
            return;
        };
        let key = (node.name.clone(), notice.id.clone());
        self.entries.entry(key).or_insert_with(|| {
            let mut measurement = Measurement::begin(now, node, &notice.id);
            if was_there_at_start || !self.knows_endpoints {
                measurement.mark_late();
            }
            Entry {
                measurement,
                has_services: false,
                end: None,
                calm_since: None,
            }
        });
        self.due = Some(now);
    }

    pub fn ended(&mut self, now: Moment, record: &Record) {
        let key = (record.node.clone(), record.id.clone());
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.end = Some((now, Box::new(record.clone())));
            self.due = Some(now);
        }
    }

    /// Takes a change to the slices before `services` does.
    pub fn slice_changing(
        &mut self,
        now: Moment,
        change: &Change<EndpointSlice>,
        services: &ServiceIndex,
    ) {
        match change {
            Change::Listed(_) => self.knows_endpoints = true,
            Change::Applied(slice) if slice.ready.is_empty() => {
                let service = services.get(&slice.namespace, &slice.service);
                let before = service.into_iter().flat_map(|it| it.ready_endpoints());
                self.recent_losses
                    .extend(before.take(1).map(|endpoint| Loss {
                        at: now,
                        node: endpoint.node,
                        namespace: slice.namespace.clone(),
                        service: slice.service.clone(),
                    }));
                if self.recent_losses.len() > MOST_REMEMBERED {
                    self.recent_losses.pop_front();
                }
            }
            _ => {}
        }
    }

    /// `is_open` says whether a notice, given by node and id, still has its end to be reported.
    pub fn reconcile(
        &mut self,
        now: Now,
        mut scene: Scene,
        is_open: impl Fn(&str, &str) -> bool,
    ) -> Pass {
        let mut alarm = Alarm::new(now.mono);
        self.entries.retain(|(node, id), entry| match entry.end {
            Some(_) => self.knows_endpoints,
            None => is_open(node, id),
        });
        if !self.knows_endpoints {
            self.due = None;
            return Pass::default();
        }
        self.find_services(scene.services());
        let mut size = 0;
        for entry in self.entries.values_mut() {
            entry.measurement.follow_node(now, &mut scene, &mut alarm);
            entry.measurement.find_workloads(&scene);
            size += 1 + entry.measurement.size();
        }
        let mut pass = Pass::default();
        self.entries.retain(|_, entry| {
            entry.measurement.sample(now.mono, &mut scene);
            let report = entry.report(self.leading, &mut alarm);
            let is_over = report.is_some();
            pass.reports.extend(report);
            !is_over
        });
        // Only the leader reads pods and workloads.
        let all = || {
            let measurements = self.entries.values().map(|entry| &entry.measurement);
            measurements.filter(|_| self.leading)
        };
        pass.queries = scene.queries_for(all().flat_map(Measurement::workloads));
        let may_list = all().filter(|it| alarm.reached(it.began() + LIST_AFTER));
        let lists = may_list.filter_map(Measurement::pods_query);
        pass.queries.extend(lists.take(LISTS_AT_ONCE));
        self.paused_until = now.mono + PAUSE_FOR_EACH * size as u32;
        self.due = alarm.wake();
        pass
    }

    /// Gives each new measurement its Services, in one walk over all endpoints.
    fn find_services(&mut self, services: &ServiceIndex) {
        let mut new = HashMap::new();
        for ((node, _), entry) in self.entries.iter_mut().filter(|(_, e)| !e.has_services) {
            entry.has_services = true;
            new.insert(Fingerprint::of(node), &mut entry.measurement);
        }
        if new.is_empty() {
            return;
        }
        for loss in &self.recent_losses {
            let service = services.get(&loss.namespace, &loss.service);
            let is_dark = service.is_some_and(|it| it.ready_endpoints().next().is_none());
            if let Some(measurement) = new.get_mut(&loss.node)
                && measurement.began() <= loss.at + LOOK_BACK
            {
                measurement.add_service(&loss.namespace, &loss.service, is_dark.then_some(loss.at));
            }
        }
        for (service, spec) in services.iter().filter_map(|it| Some((it, it.spec()?))) {
            for endpoint in service.ready_endpoints() {
                if let Some(measurement) = new.get_mut(&endpoint.node) {
                    measurement.add_service(&spec.namespace, &spec.name, None);
                }
            }
        }
    }
}

impl Entry {
    fn report(&mut self, leading: bool, alarm: &mut Alarm) -> Option<Record> {
        let (ended, record) = self.end.as_ref()?;
        let is_settled = self.measurement.is_settled();
        self.calm_since = is_settled.then(|| self.calm_since.unwrap_or(alarm.now()));
        if !leading && !is_settled {
            self.measurement.mark_partial();
        }
        let is_over = !leading
            || self
                .calm_since
                .is_some_and(|since| alarm.reached(since + CALM))
            || alarm.reached(*ended + LONGEST_AFTER_END);
        is_over.then(|| Record {
            impact: Some(self.measurement.impact()),
            fence: self.measurement.fence().or(record.fence.as_ref()).cloned(),
            ..(**record).clone()
        })
    }
}

#[cfg(test)]
mod tests;
