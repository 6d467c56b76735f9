//! Takes marked nodes out of Azure's load balancers, and puts them back.
//!
//! One pass of `reconcile` visits each `resource_group` and each `load_balancer` in it. `pool_plan`
//! says what each pool should look like, within the limits of `last_backend`. `ack` turns the state
//! of all pools into each marked node's result.

mod ack;
mod arm_error;
mod backend;
mod calls;
pub mod ids;
mod last_backend;
mod load_balancer;
mod members;
mod pass;
mod pool;
mod pool_plan;
mod pool_writes;
mod reconcile;
mod resource_group;
mod retry;
mod scope;

pub(crate) use ack::{AckDecision, Verdict};
pub use arm_error::{ArmError, ArmErrorKind, NIC_POOL_CHOICES};
pub(crate) use calls::Output;
pub use calls::{Call, ListedBalancer, Reply};
pub use ids::{BalancerId, Group, Owner, Scope, vm_id};
pub(crate) use members::{Mark, Member};
pub use members::{Role, Services};
pub use pool::{AdminState, Entry, Pool, Provisioning};
pub(crate) use reconcile::Balancer;
pub use retry::NOT_FOUND_LASTS;
pub use scope::{allows, home_group};
