//! What the controller knows of the workloads that draining nodes affect.
//!
//! Services and their endpoints are always watched. Pods, Deployments, StatefulSets, budgets and
//! quotas are watched only while a drain needs them, so an idle controller reads no pod.

mod budget;
mod cache;
mod pod;
mod pod_queries;
mod query;
mod quota;
mod services;
mod uid;
mod workload;

pub use budget::Budget;
pub use cache::{Cache, Known};
pub use pod::{Lifecycle, Notification, Owner, Ownership, TEMPLATE_HASH, Traits, WorkloadPod};
pub use pod_queries::{PodQueries, Reader};
pub use query::{Change, Failure, Object, Query};
pub use quota::{Quota, QuotaScope, Resources};
pub use services::{Endpoint, EndpointSlice, Service, ServiceIndex, ServiceSpec};
pub use uid::{Fingerprint, Uid};
pub use workload::{Strategy, Workload, WorkloadId, WorkloadKind};
