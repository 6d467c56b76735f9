//! Which cloud a machine is on, found without sending anything.

use super::azure::events::vm_name_in;

const AZURE_ASSET_TAG: &str = "7783-7084-3265-9085-8269-3286-77";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Cloud {
    /// With no evidence of another, the cloud is Azure.
    #[default]
    Azure,
    Aws,
    Gce,
    /// Nothing is polled, and only a shutdown starts a drain.
    None,
}

impl Cloud {
    /// `dmi` gives a field of the firmware's tables by its name in Linux, or an empty string.
    /// A UUID can begin with `ec2` by chance, so only the text fields count.
    pub fn of_firmware(dmi: impl Fn(&str) -> String) -> Option<Self> {
        let product = dmi("product_name");
        if dmi("chassis_asset_tag") == AZURE_ASSET_TAG {
            Some(Self::Azure)
        } else if product == "Google Compute Engine"
            || product == "Google"
            || dmi("product_serial").starts_with("GoogleCloud-")
        {
            Some(Self::Gce)
        } else if dmi("sys_vendor") == "Amazon EC2" || is_xen_on_aws(&dmi) {
            Some(Self::Aws)
        } else {
            None
        }
    }

    pub fn of_provider_id(provider_id: &str) -> Option<Self> {
        match provider_id
            .split_once("://")?
            .0
            .to_ascii_lowercase()
            .as_str()
        {
            "azure" => Some(Self::Azure),
            "aws" => Some(Self::Aws),
            "gce" => Some(Self::Gce),
            _ => None,
        }
    }

    /// The name that this cloud's metadata has for the VM with this `providerID`.
    pub fn vm_name_in(self, provider_id: &str) -> Option<String> {
        match self {
            Self::Azure => vm_name_in(provider_id),
            _ if Self::of_provider_id(provider_id) != Some(self) => None,
            _ => provider_id.rsplit('/').next().map(String::from),
        }
    }
}

/// Instances from before Nitro name Xen as their vendor. Their UUID may have its first bytes swapped.
fn is_xen_on_aws(dmi: impl Fn(&str) -> String) -> bool {
    let uuid = dmi("product_uuid").to_ascii_lowercase();
    let is_swapped = uuid.get(4..5) == Some("2") && uuid.get(6..8) == Some("ec");
    dmi("sys_vendor") == "Xen" && (uuid.starts_with("ec2") || is_swapped)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(fields: &[(&str, &str)]) -> Option<Cloud> {
        let field = |name: &str| fields.iter().find(|(key, _)| *key == name).map(|it| it.1);
        Cloud::of_firmware(|name| field(name).unwrap_or_default().into())
    }

    #[test]
    fn the_firmware_names_the_cloud() {
        let azure = ("chassis_asset_tag", AZURE_ASSET_TAG);
        assert_eq!(
            found(&[azure, ("product_uuid", "ec2a0000")]),
            Some(Cloud::Azure)
        );
        assert_eq!(
            found(&[("product_name", "Google Compute Engine")]),
            Some(Cloud::Gce)
        );
        assert_eq!(found(&[("sys_vendor", "Amazon EC2")]), Some(Cloud::Aws));
        for uuid in ["EC2E1916-9099", "45E12AEC-DCD1"] {
            assert_eq!(
                found(&[("sys_vendor", "Xen"), ("product_uuid", uuid)]),
                Some(Cloud::Aws)
            );
            assert_eq!(
                found(&[("sys_vendor", "QEMU"), ("product_uuid", uuid)]),
                None
            );
        }
    }

    #[test]
    fn a_provider_id_names_the_cloud_and_the_vm() {
        for (id, cloud, vm) in [
            ("aws:///us-east-1a/i-0abc", Cloud::Aws, "i-0abc"),
            ("aws:////i-0abc", Cloud::Aws, "i-0abc"),
            ("gce://project/us-east1-b/web-1", Cloud::Gce, "web-1"),
        ] {
            assert_eq!(Cloud::of_provider_id(id), Some(cloud));
            assert_eq!(cloud.vm_name_in(id).as_deref(), Some(vm));
            assert_eq!(Cloud::Azure.vm_name_in(id), None);
        }
        assert_eq!(Cloud::of_provider_id("k3s://node"), None);
    }
}
