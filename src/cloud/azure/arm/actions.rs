//! The actions that lastcall's Azure role needs, and the advice to give when Azure refuses one.

use lastcall_core::balancer::{ArmError, NIC_POOL_CHOICES};

pub const LIST: &str = "Microsoft.Network/loadBalancers/read";
pub const READ: &str = "Microsoft.Network/loadBalancers/backendAddressPools/read";
pub const WRITE: &str = "Microsoft.Network/loadBalancers/backendAddressPools/write";
pub const READ_NICS: &str = "Microsoft.Network/networkInterfaces/read";
pub const JOIN: &str = "Microsoft.Network/virtualNetworks/joinLoadBalancer/action";
pub const READ_VM: &str = "Microsoft.Compute/virtualMachines/read";
pub const READ_SCALE_SET: &str = "Microsoft.Compute/virtualMachineScaleSets/read";
pub const READ_SCALE_SET_VM: &str =
    "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read";
pub const READ_PERMISSIONS: &str = "Microsoft.Authorization/permissions/read";

/// Adds the fix for a refused call that needs `action`.
pub fn advise(mut error: ArmError, action: &str) -> ArmError {
    let fix = match error.code.as_str() {
        "AuthorizationFailed" => format!("grant {action} on the resource group"),
        "LinkedAuthorizationFailed" => {
            format!(
                "grant the action that Azure names, usually {}, on the virtual network",
                JOIN
            )
        }
        "DenyAssignmentAuthorizationFailed" | "ScopeLocked" => {
            "lift the resource group's lock, or set loadBalancer.mode to none".into()
        }
        "ModificationOfNICIpConfigBackendPoolNotSupported" => {
            format!("Azure takes no write to this NIC-based pool. {NIC_POOL_CHOICES}")
        }
        "ModificationOfBackendAddressesInPoolIsNotSupportedWhenSyncModeIsAutomatic" => {
            "Azure keeps this pool's members itself (syncMode: Automatic). Use a pool with syncMode Manual, \
             or leave this one out with loadBalancer.pools and give serving pods a preStop sleep"
                .into()
        }
        "ResourceGroupNotFound" | "SubscriptionNotFound" => {
            "check loadBalancer.subscription and loadBalancer.resourceGroup".into()
        }
        _ => return error,
    };
    error.message = format!("{}; {fix}", error.message);
    error
}
