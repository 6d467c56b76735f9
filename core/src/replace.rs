//! Replace first: start a pod's replacement before the pod stops, and tell the agent to wait for it.
//!
//! Each pass of the [`Replacer`] takes a `survey` of the pods on draining nodes, and applies these rules:
//!
//! | Rule | Decides |
//! |---|---|
//! | `eligibility` | Whether two copies of a pod may run, and could help |
//! | `release` | Which pods are taken from their ReplicaSets, and in what order |
//! | `hold` | Which pods should keep running for now |
//! | `undecided` | Which pods wait while their workloads are still being read |
//! | `budget_wait` | Whether a PodDisruptionBudget is about to relent |
//! | `withdrawal` | Which pods may leave their endpoints before SIGTERM |
//! | `notify` | What a pod is told of the notice |
//! | `cleanup` | What becomes of a released pod that its drain did not stop |

mod advice;
mod answers;
mod budget_wait;
mod case;
pub mod cleanup;
pub mod eligibility;
mod fleet;
mod foresee;
mod hold;
mod messages;
mod moving;
mod no_room;
mod notify;
mod pacing;
mod pod_writes;
mod problems;
mod reconciler;
mod relatives;
mod release;
mod survey;
mod sweep;
mod undecided;
mod withdrawal;

pub(crate) use case::{Case, CoveringBudget};
pub use fleet::Fleet;
pub use foresee::Verdict;
pub(crate) use foresee::verdicts;
pub use messages::{Output, PodChange, PodWrite, Reply, Request};
pub use reconciler::Replacer;
pub use release::Need;
