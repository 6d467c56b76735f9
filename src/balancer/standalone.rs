//! The controller's job for one plain VM, run inside its agent.

use lastcall_core::config::LoadBalancer;
use lastcall_core::controller::{Action, ControllerState, Input, Patch, Patched, Role};
use lastcall_core::protocol::{Ack, Node};
use lastcall_core::time::Moment;
use tokio::sync::watch::Receiver;

use super::arm_calls::ArmCalls;
use super::driver::Driver;
use super::log::log;
use crate::cloud::azure::arm::Access;

/// Sets the VM `Down` while `node` is marked and back afterwards, until the sender is dropped.
///
/// `node` needs `provider_id` (the VM's resource id), `addresses` and `ready`, and must keep its
/// name. The sender need not echo the ack.
pub async fn run(
    settings: LoadBalancer,
    access: Access,
    mut node: Receiver<Node>,
    set_ack: impl Fn(Option<Ack>),
) {
    let driver = Driver::new(ControllerState::new(Role::Standalone, settings.clone(), 0));
    let start = || ArmCalls::start(&settings, &access, Default::default(), drop);
    let uses_azure = driver.state().uses_azure();
    let mut azure = uses_azure.then(start);
    let mut current = node.borrow_and_update().clone();
    current.resource_version.clear();
    driver.feed(Input::Nodes(vec![current.clone()]));
    driver.feed(Input::LeadUntil(Moment(u64::MAX)));
    loop {
        let actions = tokio::select! {
            biased;
            changed = node.changed() => {
                if changed.is_err() {
                    return;
                }
                current = Node {
                    ack: current.ack,
                    resource_version: String::new(),
                    ..node.borrow_and_update().clone()
                };
                driver.feed(Input::Nodes(vec![current.clone()]));
                continue;
            }
            actions = driver.turn() => actions,
        };
        for action in actions {
            match (action, &mut azure) {
                (Action::Azure(ticket, call), Some(azure)) => azure.call(&driver, ticket, call),
                (Action::CheckRights(scopes), Some(azure)) => azure.check_rights(scopes),
                (
                    Action::Patch {
                        ticket,
                        node,
                        patch: Patch::Ack { ack, .. },
                    },
                    _,
                ) => {
                    current.ack = ack.clone().into();
                    set_ack(ack);
                    let result = Patched::Written(current.clone());
                    driver.feed(Input::Patched {
                        ticket,
                        node,
                        result,
                    });
                }
                (Action::Observe(observation), _) => log(&observation),
                _ => {}
            }
        }
    }
}
