//! The pods' volumes, which stay in the Node's `status.volumesInUse` for a while after their pod ends.

use lastcall_core::pod::Pod;

use crate::world::World;

/// The handle of a volume that no pod uses, and that never goes.
const STALE: &str = "stale";

#[derive(Clone, Debug)]
pub struct Volume {
    /// The volume's handle. A pod's claim and its volume both have the pod's name.
    pub handle: String,
    /// When the volume's pod ended.
    pub unused_since: Option<u64>,
}

impl Volume {
    pub fn is_stale(&self) -> bool {
        self.handle == STALE
    }

    /// The name in `status.volumesInUse`.
    pub fn unique_name(&self) -> String {
        format!("kubernetes.io/csi/disk.csi.azure.com^{}", self.handle)
    }
}

/// The handle of the volume behind the claim `namespace/name`.
pub fn handle_of(claim: &str) -> Option<String> {
    claim.split_once('/').map(|(_, name)| name.to_owned())
}

impl World {
    pub fn mount_volumes(&mut self, vm: usize, pod: &Pod) {
        for claim in &pod.claims {
            self.vms[vm].volumes.push(Volume {
                handle: claim.clone(),
                unused_since: None,
            });
            self.report_volumes(vm);
        }
    }

    /// Begins to unmount the volumes of a pod that has ended.
    pub fn release_volumes(&mut self, vm: usize, pod: &Pod) {
        for handle in pod.claims.clone() {
            let mut volumes = self.vms[vm].volumes.iter_mut();
            if let Some(volume) = volumes.find(|volume| volume.handle == handle) {
                volume.unused_since = Some(self.now);
            }
            let longest = self.pick(&[500, 3000, 12_000]);
            self.within(longest, move |world| {
                world.vms[vm].volumes.retain(|v| v.handle != handle);
                world.report_volumes(vm);
            });
        }
    }

    pub fn leave_stale_volume(&mut self, vm: usize) {
        self.vms[vm].volumes.push(Volume {
            handle: STALE.into(),
            unused_since: Some(self.now),
        });
        self.report_volumes(vm);
    }

    pub fn report_volumes(&mut self, vm: usize) {
        let names = self.vms[vm].volumes.iter().map(Volume::unique_name);
        let names = names.collect();
        self.change_node(vm, |node| node.volumes_in_use = names);
    }
}
