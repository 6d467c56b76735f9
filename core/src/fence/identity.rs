//! Learns which VM is behind a Node while that VM runs, and keeps that on the Node.
//!
//! A `providerID` is only an address. It may be wrong, another VM may come to have it, and a cloud
//! may not know it yet. So the VM there must be seen running, with the id that the node's own
//! firmware reports.

use std::time::Duration;

use super::vm::{Power, VmReport};
use crate::protocol::{KnownVm, Node};
use crate::text::clip;
use crate::time::Now;

/// A known VM is read again this often, since a VM can be moved to another address while it runs.
pub const RECHECK: Duration = Duration::from_hours(1);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_mins(5);

/// The VM on record for the node's present boot.
pub fn known_vm(node: &Node) -> Option<&KnownVm> {
    let fits = |vm: &&KnownVm| {
        !node.boot_id.is_empty()
            && vm.boot_id == node.boot_id
            && is_same_machine(&vm.id, &node.system_uuid)
    };
    node.vm.get().filter(fits)
}

/// The record to keep for this report, or why there is none.
pub fn identify(now: Now, node: &Node, report: &VmReport) -> Result<KnownVm, String> {
    let VmReport::Found(vm) = report else {
        return Err("the cloud has no VM at its providerID".into());
    };
    if !is_same_machine(&vm.id, &node.system_uuid) {
        return Err(format!(
            "the VM at its providerID has the id {}, but its systemUUID is {:?}; check the providerID",
            vm.id,
            clip(&node.system_uuid, 64)
        ));
    }
    if vm.power != Power::Running {
        return Err(format!(
            "its VM has not been seen running on this boot, and is {}",
            vm.power
        ));
    }
    Ok(KnownVm {
        id: vm.id.clone(),
        boot_id: node.boot_id.clone(),
        seen: now.wall,
        changed: vm.changed,
    })
}

/// The wait before the next try, after this many in a row have left the VM unknown.
pub fn retry_after(tries: u32) -> Duration {
    (FIRST_RETRY * (1 << tries.saturating_sub(1).min(10))).min(LONGEST_RETRY)
}

/// Older firmware gives the first three groups of a UUID with their bytes reversed.
fn is_same_machine(vm_id: &str, system_uuid: &str) -> bool {
    let (Some(id), Some(mut firmware)) = (uuid(vm_id), uuid(system_uuid)) else {
        return false;
    };
    if id == firmware {
        return true;
    }
    for group in [0..4, 4..6, 6..8] {
        firmware[group].reverse();
    }
    id == firmware
}

/// Firmware with no UUID reports all zeros or all ones, which identify nothing.
fn uuid(text: &str) -> Option<[u8; 16]> {
    let digits = text.trim().replace('-', "");
    let number = u128::from_str_radix(&digits, 16).ok()?;
    (digits.len() == 32 && !matches!(number, 0 | u128::MAX)).then(|| number.to_be_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_matches_in_either_byte_order_and_letter_case() {
        let id = "7cdc1f83-c56c-4e5e-9f1f-60b0072ec8e6";
        assert!(is_same_machine(id, &id.to_uppercase()));
        assert!(is_same_machine(id, "831FDC7C-6CC5-5E4E-9F1F-60B0072EC8E6"));
        assert!(!is_same_machine(id, "7cdc1f83-c56c-4e5e-9f1f-60b0072ec8e7"));
        for nothing in ["", "é", "1", "00000000-0000-0000-0000-000000000000"] {
            assert!(!is_same_machine(nothing, nothing), "{nothing}");
        }
    }
}
