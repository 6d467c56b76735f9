//! Everything that `lastcall check` reads, from a cluster or from an export.

use lastcall_core::topology::{Capacity, Cluster, Job, Node, Workloads};

use super::client::{ApiError, Kube};
use super::export_file::Object;
use super::jobs::WireJob;
use super::list::{for_each, list};
use super::nodes::WireNode;
use super::scheduling::{self, Placements};
use super::segment;
use super::topology::Objects;

/// What a `Survey` reads, as `kubectl get` takes it.
pub const RESOURCES: &str = "nodes,services,endpointslices,pods,jobs";

#[derive(Default)]
pub struct Survey {
    pub objects: Objects,
    capacity: Vec<(String, Capacity)>,
    pods: Placements,
    jobs: Vec<Job>,
    /// Whether only one namespace was listed.
    is_partial: bool,
}

impl Survey {
    /// Reads the Nodes, and whatever else this identity may list in `namespace`, or else in all.
    pub async fn list(kube: &Kube, namespace: Option<&str>) -> Result<Self, ApiError> {
        let mut survey = Self {
            is_partial: namespace.is_some(),
            ..Self::default()
        };
        for node in list::<WireNode, WireNode>(kube, "/api/v1/nodes").await? {
            survey.add_capacity(&node);
            survey.objects.nodes.push(Node::from(node));
        }
        let scope = namespace.map(|name| format!("/namespaces/{}", segment(name)));
        let scope = scope.unwrap_or_default();
        survey.objects.list_services(kube, &scope).await?;

        let selector = segment(scheduling::UNFINISHED);
        let pods = format!("/api/v1{scope}/pods?fieldSelector={selector}");
        let pods = for_each(kube, &pods, Placements::add).await;
        survey.pods = unless_forbidden(pods)?;
        let jobs = format!("/apis/batch/v1{scope}/jobs");
        let add = |jobs: &mut Vec<Job>, job: WireJob| jobs.extend(job.into_unfinished());
        survey.jobs = unless_forbidden(for_each(kube, &jobs, add).await)?;
        Ok(survey)
    }

    /// Adds an object from an export. Other kinds are ignored.
    pub fn add(&mut self, object: &Object) -> Result<(), String> {
        match object.kind {
            "Node" => self.add_capacity(&object.parse()?),
            "Pod" => self.pods.add(object.parse()?),
            "Job" => self
                .jobs
                .extend(object.parse::<WireJob>()?.into_unfinished()),
            _ => {}
        }
        self.objects.add(object)
    }

    fn add_capacity(&mut self, node: &WireNode) {
        self.capacity
            .push((node.metadata.name.clone(), node.into()));
    }

    pub fn into_parts(self) -> (Cluster, Workloads) {
        let workloads = Workloads {
            capacity: self.capacity.into_iter().collect(),
            pods: self.pods.pods,
            jobs: self.jobs,
        };
        // One namespace may well have no Services, or none with endpoints.
        let is_complete = self.is_partial && self.objects.refusal.is_none();
        let bare_services = is_complete.then(|| self.objects.services.clone());
        let mut cluster = self.objects.into_cluster();
        cluster.services = cluster.services.or_else(|why| bare_services.ok_or(why));
        (cluster, workloads)
    }
}

/// The report says which rules had nothing to read.
fn unless_forbidden<T: Default>(listed: Result<T, ApiError>) -> Result<T, ApiError> {
    match listed {
        Err(error) if error.is(403) => Ok(T::default()),
        other => other,
    }
}
