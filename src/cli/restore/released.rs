//! Ends the release of pods, for when no controller is there to do it.

use lastcall_core::protocol::Node;
use lastcall_core::replace::PodChange;
use lastcall_core::replace::cleanup::{self, Drain};
use lastcall_core::text::segment;
use lastcall_core::workloads::{Failure, Workload, WorkloadPod};

use super::say;
use crate::kubernetes::pods::WirePod;
use crate::kubernetes::workloads::WireDeployment;
use crate::kubernetes::{ApiError, Kube, list, released_pods};

/// A write fails if its pod has just changed, as when a controller is at the same work.
const ROUNDS: u32 = 4;

/// Puts back or deletes each released pod of `only` or of every node, and returns whether none is left.
/// `nodes` has the Nodes in question. The pods of those that are `still_draining` are left to their drains.
pub async fn end_releases(
    kube: &Kube,
    only: Option<&str>,
    nodes: &[Node],
    still_draining: &[&str],
) -> bool {
    for round in 1..=ROUNDS {
        let mut pods = match released_pods::list(kube, only).await {
            Ok(pods) => pods,
            Err(error) => {
                say(&format!("Cannot look for released pods: {error}"));
                // Restoring a Node has never needed the right to read pods.
                return error.is(403);
            }
        };
        pods.retain(|pod| !still_draining.contains(&pod.node.as_str()));
        pods.sort_by(|a, b| a.uid.cmp(&b.uid));
        let mut is_done = true;
        for pod in &pods {
            let node = nodes.iter().find(|node| pod.node == node.name);
            let Err(error) = end_release(kube, pod, node).await else {
                continue;
            };
            is_done = false;
            if round == ROUNDS || Failure::from(error.clone()) != Failure::Conflict {
                say(&format!(
                    "{}/{}: still released: {error}",
                    pod.namespace, pod.name
                ));
            }
        }
        if is_done {
            return true;
        }
    }
    false
}

async fn end_release(kube: &Kube, pod: &WorkloadPod, node: Option<&Node>) -> Result<(), ApiError> {
    let drain = node.map_or(Drain::VmGone, Drain::without_notice);
    // Putting a pod back is always safe, so that is done if its Deployment cannot be read.
    let is_replaced = is_replaced(kube, pod).await.unwrap_or(false);
    let Some(write) = cleanup::write(pod, drain, is_replaced) else {
        return Ok(());
    };
    released_pods::write(kube, &write).await?;
    let what = match write.change {
        PodChange::Delete => "deleted, since it was released and is no longer needed",
        _ => "put back into its ReplicaSet",
    };
    say(&format!("{}/{}: {what}", pod.namespace, pod.name));
    Ok(())
}

async fn is_replaced(kube: &Kube, pod: &WorkloadPod) -> Option<bool> {
    let id = pod.workload()?;
    let (namespace, name) = (segment(&id.namespace), segment(&id.name));
    let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}");
    let deployment = Workload::from(kube.get::<WireDeployment>(&path).await.ok()?);
    let selector = segment(&deployment.selector.to_string());
    let path = format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}");
    let pods = list::<WirePod, WorkloadPod>(kube, &path).await.ok()?;
    let siblings = pods.iter().filter(|it| it.belongs_to(&id));
    Some(cleanup::is_replaced(
        pod,
        &Vec::from_iter(siblings),
        deployment.replicas,
    ))
}
