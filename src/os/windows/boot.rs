//! What Windows says of the present boot.

use std::time::Duration;

use windows_registry::LOCAL_MACHINE;

const KEY: &str = r"SOFTWARE\lastcall-boot";

pub fn uptime() -> Option<Duration> {
    Some(Duration::from_millis(winsafe::GetTickCount64()))
}

/// Windows documents no id for a boot. So the first agent makes one up, and keeps it in a volatile
/// registry key, which the next boot does not have.
pub fn id() -> Option<String> {
    let key = LOCAL_MACHINE
        .options()
        .read()
        .write()
        .create()
        .volatile()
        .open(KEY)
        .ok()?;
    if key.get_string("Id").is_err() {
        let id = lastcall_core::protocol::new_id(&mut fastrand::Rng::new());
        key.set_string("Id", id).ok()?;
    }
    key.get_string("Id").ok()
}
