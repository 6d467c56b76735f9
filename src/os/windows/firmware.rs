//! What the firmware's DMI tables say of the machine, as the registry has them.

use std::path::Path;

use windows_registry::LOCAL_MACHINE;

/// One field by its name in Linux, or an empty string.
pub fn read(_host_root: &Path, field: &str) -> String {
    let name = match field {
        "product_name" => "SystemProductName",
        "sys_vendor" => "SystemManufacturer",
        _ => return String::new(),
    };
    let key = LOCAL_MACHINE.open(r"SYSTEM\HardwareConfig\Current");
    key.and_then(|key| key.get_string(name)).unwrap_or_default()
}
