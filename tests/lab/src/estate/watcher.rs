//! A record of every change to pods and EndpointSlices, kept apart from anything that lastcall says.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

use crate::api::{Api, is_ready};
use crate::task::Task;

/// One event of a watch.
#[derive(Clone, Debug)]
pub struct Change {
    pub at: Instant,
    pub object: Arc<Value>,
    pub deleted: bool,
}

type Log = Arc<Mutex<Vec<Change>>>;

pub(super) struct Watcher {
    pods: Log,
    slices: Log,
    _watches: [Task; 2],
}

impl Watcher {
    pub fn start(api: &Api) -> Self {
        let (pods, slices) = (Log::default(), Log::default());
        let record = |path, log: &Log| {
            let log = Arc::clone(log);
            api.watch(path, move |event, object| {
                log.lock().unwrap().push(Change {
                    at: Instant::now(),
                    object: Arc::new(object),
                    deleted: event == "DELETED",
                });
            })
        };
        Self {
            _watches: [
                record("/api/v1/pods", &pods),
                record("/apis/discovery.k8s.io/v1/endpointslices", &slices),
            ],
            pods,
            slices,
        }
    }

    pub fn pods_in(&self, namespace: &str) -> Vec<Change> {
        select(&self.pods, namespace, |_| true)
    }

    pub fn pods(&self, namespace: &str, app: &str) -> Vec<Change> {
        select(&self.pods, namespace, |pod| app_of(pod) == Some(app))
    }

    pub fn slices(&self, namespace: &str, service: &str) -> Vec<Change> {
        select(&self.slices, namespace, |slice| {
            slice["metadata"]["labels"]["kubernetes.io/service-name"] == service
        })
    }
}

fn select(log: &Log, namespace: &str, wanted: impl Fn(&Value) -> bool) -> Vec<Change> {
    let log = log.lock().unwrap();
    let chosen = log.iter().filter(|change| {
        change.object["metadata"]["namespace"] == namespace && wanted(&change.object)
    });
    chosen.cloned().collect()
}

impl Change {
    pub fn uid(&self) -> &str {
        self.object["metadata"]["uid"].as_str().unwrap_or_default()
    }

    /// The objects that exist after all of `changes`, by name.
    pub fn latest(changes: &[Self]) -> Vec<Value> {
        Self::replay(changes).into_iter().cloned().collect()
    }

    pub(super) fn replay(changes: &[Self]) -> Vec<&Value> {
        let mut objects = BTreeMap::new();
        for change in changes {
            let name = change.object["metadata"]["name"].as_str();
            if change.deleted {
                objects.remove(&name);
            } else {
                objects.insert(name, &*change.object);
            }
        }
        objects.into_values().collect()
    }

    pub(super) fn describe_pod(&self) -> String {
        let (pod, metadata) = (&*self.object, &self.object["metadata"]);
        let facts = [
            (is_ready(pod), " ready"),
            (
                metadata["annotations"]["lastcall/released"].is_string(),
                " released",
            ),
            (is_terminating(pod), " terminating"),
            (self.deleted, " deleted"),
        ];
        let facts: String = facts
            .iter()
            .filter(|fact| fact.0)
            .map(|fact| fact.1)
            .collect();
        let (node, phase) = (&pod["spec"]["nodeName"], &pod["status"]["phase"]);
        format!("pod {} on {node}: {phase}{facts}", metadata["name"])
    }
}

pub(super) fn app_of(pod: &Value) -> Option<&str> {
    pod["metadata"]["labels"]["app"].as_str()
}

pub(super) fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

pub(super) fn is_serving(pod: &Value) -> bool {
    is_ready(pod) && !is_terminating(pod)
}
