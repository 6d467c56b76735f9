//! What the firmware's DMI tables say of the machine.

use std::path::Path;

const DIRECTORY: &str = "sys/class/dmi/id";

/// One field, or an empty string. A container's own /sys shows the host's tables too.
pub fn read(host_root: &Path, field: &str) -> String {
    let mounted = Some(host_root.join(DIRECTORY)).filter(|directory| directory.is_dir());
    let directory = mounted.unwrap_or_else(|| Path::new("/").join(DIRECTORY));
    let text = std::fs::read_to_string(directory.join(field));
    text.unwrap_or_default().trim().to_owned()
}
