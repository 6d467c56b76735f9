//! Carries out the decisions' actions, each in a task of its own, and sends back the answers.

use lastcall_core::action::Action;
use lastcall_core::agent::{AgentState, Input};
use lastcall_core::pod::Verb;

use super::api_requests::ApiRequests;
use super::inbox::Inbox;
use super::state_file::Store;
use super::tasks::Runner;
use crate::cloud::azure::imds::Imds;
use crate::os::ShutdownLock;

/// Where the mark is kept.
pub enum Backend {
    Cluster(ApiRequests),
    File(Store),
    /// A dry run on a plain VM.
    Nowhere,
}

pub struct Executor {
    backend: Backend,
    imds: Imds,
    lock: ShutdownLock,
    tasks: Runner,
    inbox: Inbox,
}

impl Executor {
    pub fn new(
        backend: Backend,
        imds: Imds,
        lock: ShutdownLock,
        tasks: Runner,
        inbox: Inbox,
    ) -> Self {
        Self {
            backend,
            imds,
            lock,
            tasks,
            inbox,
        }
    }

    pub fn perform(&mut self, action: Action, state: &AgentState) {
        match (action, &mut self.backend) {
            (Action::ReleaseLock, _) => release_lock(&self.lock, state),
            (Action::Run { task, limit }, _) => self.tasks.run(task, limit, state),
            (Action::Undo(task), _) => self.tasks.undo(task, state),
            (Action::AbortTasks, _) => self.tasks.abort(),
            (Action::Approve(id), _) => {
                tokio::spawn(approve(self.imds.clone(), id, self.inbox.clone()));
            }
            (Action::PowerOff, _) => drop(tokio::spawn(power_off(self.lock.clone()))),
            (Action::Write(edit), Backend::File(store)) => store.edit(*edit),
            (action, Backend::Cluster(api)) => send_request(api, action),
            _ => {}
        }
    }
}

fn send_request(api: &mut ApiRequests, action: Action) {
    match action {
        Action::Write(edit) => api.write(edit, Input::Written),
        Action::Announce(edit) => api.write(edit, Input::Announced),
        Action::Evict(pod) => api.stop_pod(Verb::Evict, pod),
        Action::Delete(pod) => api.stop_pod(Verb::Delete, pod),
        Action::CancelRequests(uid) => api.cancel(&uid),
        Action::SetReadiness(write) => api.set_readiness(write),
        Action::ReadPdbs { namespaces } => api.read_pdbs(namespaces),
        Action::ResolveClaim(claim) => api.resolve_claim(claim),
        _ => {}
    }
}

fn release_lock(lock: &ShutdownLock, state: &AgentState) {
    match (lock.release(), state.is_draining()) {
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

async fn power_off(lock: ShutdownLock) {
    tracing::info!("powering off, as `powerOff` asks");
    if let Err(error) = lock.power_off().await {
        tracing::error!("cannot power off: {error}");
    }
}
