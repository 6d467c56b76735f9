//! The name that Windows has for this machine.

use windows_registry::LOCAL_MACHINE;

/// The DNS host name, as the kubelet takes it. `COMPUTERNAME` would be cut to 15 characters.
pub fn read() -> String {
    let key = LOCAL_MACHINE.open(r"SYSTEM\CurrentControlSet\Services\Tcpip\Parameters");
    key.and_then(|key| key.get_string("Hostname"))
        .unwrap_or_default()
}
