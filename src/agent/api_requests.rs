//! Carries out the actions that are requests to the API server, each in a task of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lastcall_core::agent::{Input, WriteError};
use lastcall_core::pod::{Answer, PodTermination, Verb};
use lastcall_core::protocol::{Edit, Node};
use lastcall_core::readiness::ReadinessWrite;
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use super::inbox::Inbox;
use crate::kubernetes::{Kube, eviction, nodes, pdbs, readiness, volumes};

/// Its `resourceVersion` makes a write safe to repeat.
const REPEAT_WRITE: Duration = Duration::from_secs(2);
const READINESS_WRITES_AT_ONCE: usize = 16;
const CLAIM_LOOKUPS_AT_ONCE: usize = 4;

pub struct ApiRequests {
    kube: Kube,
    node: String,
    inbox: Inbox,
    readiness_places: Arc<Semaphore>,
    lookup_places: Arc<Semaphore>,
    /// The tasks that are evicting or deleting each pod, by its UID.
    pod_requests: HashMap<String, Vec<AbortHandle>>,
}

impl ApiRequests {
    pub fn new(kube: Kube, node: String, inbox: Inbox) -> Self {
        Self {
            kube,
            node,
            inbox,
            readiness_places: Arc::new(Semaphore::new(READINESS_WRITES_AT_ONCE)),
            lookup_places: Arc::new(Semaphore::new(CLAIM_LOOKUPS_AT_ONCE)),
            pod_requests: HashMap::new(),
        }
    }

    pub fn write(&self, edit: Box<Edit>, answer: fn(Result<Node, WriteError>) -> Input) {
        let kube = self.kube.repeating(REPEAT_WRITE);
        let node = self.node.clone();
        let inbox = self.inbox.clone();
        tokio::spawn(async move {
            let result = write(&kube, &node, &edit, &inbox).await;
            inbox.input(answer(result));
        });
    }

    pub fn stop_pod(&mut self, verb: Verb, pod: PodTermination) {
        self.pod_requests.retain(|_, tasks| {
            tasks.retain(|task| !task.is_finished());
            !tasks.is_empty()
        });
        let kube = self.kube.clone();
        let inbox = self.inbox.clone();
        let tasks = self.pod_requests.entry(pod.uid.clone()).or_default();
        let task = tokio::spawn(async move {
            let answer = match verb {
                Verb::Evict => eviction::evict(&kube, &pod).await,
                Verb::Delete => eviction::delete(&kube, &pod).await,
            };
            let uid = pod.uid;
            inbox.input(Input::Answered { uid, verb, answer });
        });
        tasks.push(task.abort_handle());
    }

    pub fn cancel(&mut self, uid: &str) {
        for task in self.pod_requests.remove(uid).unwrap_or_default() {
            task.abort();
        }
    }

    pub fn set_readiness(&self, write: ReadinessWrite) {
        let kube = self.kube.clone();
        let inbox = self.inbox.clone();
        let places = self.readiness_places.clone();
        tokio::spawn(async move {
            let _place = places.acquire().await;
            let answer = readiness::write(&kube, &write).await;
            if let Answer::Failed(why) = &answer {
                tracing::debug!(pod = write.name, "cannot write its readiness: {why}");
            }
            let uid = write.uid;
            inbox.input(Input::ReadinessWritten { uid, answer });
        });
    }

    pub fn read_pdbs(&self, namespaces: Vec<String>) {
        let kube = self.kube.clone();
        let inbox = self.inbox.clone();
        tokio::spawn(async move {
            match pdbs::budgets(&kube, &namespaces).await {
                Ok(pdbs) => inbox.input(Input::Pdbs(pdbs)),
                // A kubelet's identity may not read them. Pacing then goes by workload.
                Err(error) => tracing::debug!("cannot read PodDisruptionBudgets: {error}"),
            }
        });
    }

    pub fn resolve_claim(&self, claim: String) {
        let kube = self.kube.clone();
        let inbox = self.inbox.clone();
        let places = self.lookup_places.clone();
        tokio::spawn(async move {
            let _place = places.acquire().await;
            let handle = volumes::volume_handle(&kube, &claim).await.ok();
            inbox.input(Input::Claim { claim, handle });
        });
    }
}

async fn write(kube: &Kube, name: &str, edit: &Edit, inbox: &Inbox) -> Result<Node, WriteError> {
    let error = match nodes::edit(kube, name, edit).await {
        Ok(node) => return Ok(node),
        Err(error) => error,
    };
    let report = |found| {
        let uid = edit.uid.clone();
        inbox.input(Input::NodeInPlaceOf { uid, found });
    };
    Err(match error.status {
        // The watch that would bring the newer state may be dead.
        Some(409) => {
            if let Ok(node) = nodes::get(kube, name).await {
                report(Some(node));
            }
            WriteError::Conflict
        }
        _ if error.is_not_found() => {
            report(None);
            WriteError::Conflict
        }
        _ if error.is_refusal() => WriteError::Refused(error.to_string()),
        _ => WriteError::Failed(error.to_string()),
    })
}
