//! Carries out the machine's actions, each in a task of its own, and sends back the answers.

use std::sync::Arc;
use std::time::Duration;

use lastcall_core::action::Action;
use lastcall_core::agent::{AgentState, Input, WriteError};
use lastcall_core::pod::{PodTermination, Verb};
use lastcall_core::protocol::Edit;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::inbox::Inbox;
use super::state_file::Store;
use super::tasks::Runner;
use crate::cloud::azure::imds::Imds;
use crate::kubernetes::{Kube, nodes, pdbs, pods, volumes};
use crate::os::linux::logind::{self, Logind};

/// Its `resourceVersion` makes a write safe to repeat.
const REPEAT_WRITE: Duration = Duration::from_secs(2);
/// Each eviction in flight needs a connection of its own, with its handshake and buffers.
const EVICTIONS_AT_ONCE: usize = 24;
/// A slow eviction gives up its place after this long, so that it holds up no other.
const PLACE_HELD: Duration = Duration::from_millis(300);

/// Where the mark is kept.
pub enum Backend {
    Cluster(Cluster),
    File(Store),
    /// A dry run on a plain VM.
    Nowhere,
}

#[derive(Clone)]
pub struct Cluster {
    kube: Kube,
    node: Arc<str>,
    places: Arc<Semaphore>,
}

impl Backend {
    pub fn cluster(kube: Kube, node: String) -> Self {
        Self::Cluster(Cluster {
            kube,
            node: node.into(),
            places: Arc::new(Semaphore::new(EVICTIONS_AT_ONCE)),
        })
    }
}

pub struct Executor {
    backend: Backend,
    imds: Imds,
    logind: Logind,
    tasks: Runner,
    inbox: Inbox,
}

impl Executor {
    pub fn new(backend: Backend, imds: Imds, logind: Logind, tasks: Runner, inbox: Inbox) -> Self {
        Self {
            backend,
            imds,
            logind,
            tasks,
            inbox,
        }
    }

    pub fn perform(&mut self, action: Action, machine: &AgentState) {
        match (action, &self.backend) {
            (Action::ReleaseLock, _) => release_lock(&self.logind, machine),
            (Action::Run { task, limit }, _) => self.tasks.run(task, limit, machine),
            (Action::Undo(task), _) => self.tasks.undo(task, machine),
            (Action::AbortTasks, _) => self.tasks.abort(),
            (Action::Approve(id), _) => {
                tokio::spawn(approve(self.imds.clone(), id, self.inbox.clone()));
            }
            (Action::PowerOff, _) => drop(tokio::spawn(power_off(self.logind.clone()))),
            (Action::Write(edit), Backend::File(store)) => store.edit(*edit),
            (action, Backend::Cluster(cluster)) => {
                tokio::spawn(cluster.clone().perform(action, self.inbox.clone()));
            }
            _ => {}
        }
    }
}

impl Cluster {
    async fn perform(self, action: Action, inbox: Inbox) {
        let kube = &self.kube;
        inbox.input(match action {
            Action::Write(edit) => Input::Written(self.write(&edit, &inbox).await),
            Action::Evict(stop) => self.evict(stop).await,
            Action::Delete(stop) => {
                let answer = pods::delete(kube, &stop).await;
                Input::Answered {
                    uid: stop.uid,
                    verb: Verb::Delete,
                    answer,
                }
            }
            Action::ReadPdbs { namespaces } => match pdbs::budgets(kube, &namespaces).await {
                Ok(budgets) => Input::Pdbs(budgets),
                // A kubelet's identity may not read them. Pacing then goes by workload.
                Err(error) => return tracing::debug!("cannot read budgets: {error}"),
            },
            Action::ResolveClaim(claim) => {
                let handle = volumes::volume_handle(kube, &claim).await;
                Input::Claim {
                    claim,
                    handle: handle.ok(),
                }
            }
            _ => return,
        });
    }

    async fn write(
        &self,
        edit: &Edit,
        inbox: &Inbox,
    ) -> Result<lastcall_core::protocol::Node, WriteError> {
        let kube = self.kube.repeating(REPEAT_WRITE);
        let error = match nodes::edit(&kube, &self.node, edit).await {
            Ok(node) => return Ok(node),
            Err(error) => error,
        };
        let found = |node| {
            inbox.input(Input::NodeInPlaceOf {
                uid: edit.uid.clone(),
                found: node,
            })
        };
        Err(match error.status {
            // The watch that would bring the newer state may be dead.
            Some(409) => {
                if let Ok(node) = nodes::get(&kube, &self.node).await {
                    found(Some(node));
                }
                WriteError::Conflict
            }
            Some(404) => {
                found(None);
                WriteError::Conflict
            }
            Some(400 | 403 | 422) => WriteError::Refused(error.to_string()),
            _ => WriteError::Failed(error.to_string()),
        })
    }

    async fn evict(&self, stop: PodTermination) -> Input {
        let place = self.places.acquire().await;
        let mut request = Box::pin(pods::evict(&self.kube, &stop));
        let early = timeout(PLACE_HELD, &mut request).await;
        drop(place);
        let answer = match early {
            Ok(answer) => answer,
            Err(_) => request.await,
        };
        Input::Answered {
            uid: stop.uid.clone(),
            verb: Verb::Evict,
            answer,
        }
    }
}

fn release_lock(logind: &Logind, machine: &AgentState) {
    match (logind.release(), machine.is_draining()) {
        (true, true) => tracing::warn!("released the shutdown lock, since the time is up"),
        (true, false) => tracing::info!("released the shutdown lock"),
        (false, _) => {}
    }
}

async fn approve(imds: Imds, id: String, inbox: Inbox) {
    let result = imds.approve(&id).await;
    match &result {
        Ok(()) => tracing::info!(event = id, "approved the event, so it may start now"),
        Err(error) => tracing::warn!(event = id, "cannot approve the event: {error}"),
    }
    inbox.input(Input::ApprovalEnded {
        id,
        accepted: result.is_ok(),
    });
}

async fn power_off(logind: Logind) {
    tracing::info!("powering off, as `powerOff` asks");
    let Some(bus) = logind.bus().borrow().clone() else {
        return tracing::error!("cannot power off: there is no connection to the system bus");
    };
    if let Err(error) = async { logind::manager(&bus).await?.power_off(false).await }.await {
        tracing::error!("cannot power off: {error}");
    }
}
