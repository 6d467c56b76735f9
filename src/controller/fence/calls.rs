//! Carries out the fencer's requests. A write is sent only while the replica leads and its proof lasts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use lastcall_core::fence::{Call, Input, Lookup, Pod, ReadError, Removal, Reply, Request};
use lastcall_core::protocol::Node;
use lastcall_core::time::Moment;
use tokio::time::timeout;

use super::Shared;
use crate::controller::node_patch::trim;
use crate::kubernetes::{ApiError, Kube, fence, node_leases, nodes};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// This bounds a call of many requests.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const REQUESTS_AT_ONCE: usize = 16;

pub async fn perform(shared: Arc<Shared>, request: Request) {
    let caller = Caller {
        kube: shared.context.kube.with_timeout(REQUEST_TIMEOUT),
        shared: &shared,
        node: &request.node,
        until: request.until,
    };
    let reply = timeout(CALL_TIMEOUT, Box::pin(caller.call(request.call))).await;
    let reply = reply.unwrap_or_else(|_| Err("a request took too long".into()));
    shared.feed(Input::Reply {
        node: request.node,
        ticket: request.ticket,
        reply: reply.unwrap_or_else(Reply::Failed),
    });
}

struct Caller<'a> {
    kube: Kube,
    shared: &'a Shared,
    node: &'a str,
    until: Option<Moment>,
}

impl Caller<'_> {
    async fn call(&self, call: Call) -> Result<Reply, String> {
        let Self { kube, node, .. } = self;
        match call {
            Call::ReadVm(provider_id) => Ok(Reply::Vm(match &self.shared.compute {
                Ok(compute) => compute.read(&provider_id).await,
                Err(why) => Err(ReadError {
                    message: why.clone(),
                    retry_after: None,
                }),
            })),
            Call::ReadLease => {
                let (lease, node) =
                    tokio::join!(node_leases::get(kube, node), nodes::get(kube, node));
                let node = node.map_err(|error| format!("cannot read the Node: {error}"))?;
                let lease = lease.map_err(|error| format!("cannot read the Lease: {error}"))?;
                let heartbeat = lease.heartbeat.ok_or("the Lease has no renewTime")?;
                Ok(Reply::Lease(heartbeat, Box::new(trim(node))))
            }
            Call::MarkNotReady {
                resource_version,
                fence,
            } => {
                self.may_write()?;
                let reply = fence::mark_not_ready(kube, node, &resource_version, &fence).await;
                self.written(reply).await
            }
            Call::Edit(edit) => {
                self.may_write()?;
                match nodes::edit(kube, node, &edit).await {
                    Err(error) if error.is_refusal() && edit.taints.is_some() => {
                        Ok(Reply::TaintRefused(error.to_string()))
                    }
                    reply => self.written(reply).await,
                }
            }
            Call::ListPods => {
                let pods = fence::pods_on(kube, node).await;
                pods.map(Reply::Pods)
                    .map_err(|error| format!("cannot list the pods: {error}"))
            }
            Call::RemovePods(removal) => self.remove_all(&removal).await,
            Call::FindPods(lookups) => Ok(Reply::Pods(self.find_all(&lookups).await)),
        }
    }

    fn may_write(&self) -> Result<(), String> {
        let driver = &self.shared.context.driver;
        if !driver.is_leading() {
            return Err("this replica no longer leads".into());
        }
        if self.until.is_some_and(|until| until <= driver.now().mono) {
            return Err(
                "the proof lapsed before a write could be sent; it is being renewed".into(),
            );
        }
        Ok(())
    }

    async fn written(&self, reply: Result<Node, ApiError>) -> Result<Reply, String> {
        let boxed = |node| Box::new(trim(node));
        let reply = match reply {
            Err(error) if error.is(409) => {
                let node = nodes::get(&self.kube, self.node).await;
                node.map(boxed).map(Reply::Conflict)
            }
            reply => reply.map(boxed).map(Reply::Written),
        };
        reply.map_err(|error| format!("cannot write to the Node: {error}"))
    }

    /// A pod that cannot be removed holds up no other.
    async fn remove_all(&self, removal: &Removal) -> Result<Reply, String> {
        let deleted = removal.delete.iter().map(|pod| self.remove(pod, true));
        let kept = removal.unready.iter().map(|pod| self.remove(pod, false));
        let all: Vec<_> = deleted.chain(kept).collect();
        let results = stream::iter(all).buffer_unordered(REQUESTS_AT_ONCE);
        let results: Vec<_> = results.collect().await;
        let first_error = results.into_iter().filter_map(Result::err).min();
        first_error.map_or(Ok(Reply::PodsRemoved), Err)
    }

    async fn remove(&self, pod: &Pod, is_deleted: bool) -> Result<(), String> {
        let failed = |error| format!("cannot remove {}/{}: {error}", pod.namespace, pod.name);
        self.may_write()?;
        let unready = fence::set_unready(&self.kube, pod, is_deleted).await;
        if !is_deleted {
            return unready.map_err(failed);
        }
        self.may_write()?;
        let deleted = fence::force_delete(&self.kube, pod).await;
        deleted.map_err(|error| failed(unready.err().unwrap_or(error)))
    }

    /// A look that fails finds nothing, and is repeated with the next.
    async fn find_all(&self, lookups: &[Lookup]) -> Vec<Pod> {
        let mut found = Vec::new();
        for some in lookups.chunks(REQUESTS_AT_ONCE / 4) {
            let lists = join_all(some.iter().map(|lookup| fence::find(&self.kube, lookup))).await;
            found.extend(lists.into_iter().flatten().flatten());
        }
        found
    }
}
