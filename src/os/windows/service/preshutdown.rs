//! How long Windows waits for the service at a shutdown, and that it does so before it stops the kubelet.

use std::io::Write;
use std::time::Duration;

use windows_registry::LOCAL_MACHINE;
use windows_service::service::ServiceAccess;
use windows_service::service_manager::{ServiceManager, ServiceManagerAccess};

use crate::os::windows::{NAME, log};

const CONTROL: &str = r"SYSTEM\CurrentControlSet\Control";
const ORDER: &str = "PreshutdownOrder";
/// What Windows gives a service that has set no timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn timeout() -> Duration {
    let key = LOCAL_MACHINE.open(format!(r"SYSTEM\CurrentControlSet\Services\{NAME}"));
    let ms = key.and_then(|key| key.get_u32("PreshutdownTimeout"));
    ms.map_or(DEFAULT_TIMEOUT, |ms| Duration::from_millis(ms.into()))
}

pub fn set_timeout(timeout: Duration) -> windows_service::Result<()> {
    let manager = ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CONNECT)?;
    manager
        .open_service(NAME, ServiceAccess::CHANGE_CONFIG)?
        .set_preshutdown_timeout(timeout)
}

/// Puts the service first in the order, and so before the kubelet, whether or not that is listed yet.
/// Windows notifies the services that are not listed after those that are.
pub fn go_first() {
    if let Err(error) = rewrite_order(&[NAME]) {
        let line =
            format!("<4>cannot set {ORDER}, so the kubelet may stop before a drain: {error}");
        let _ = log::output().write_all(line.as_bytes());
    }
}

pub fn leave_order() -> windows_registry::Result<()> {
    rewrite_order(&[])
}

fn rewrite_order(first: &[&str]) -> windows_registry::Result<()> {
    let key = LOCAL_MACHINE.create(CONTROL)?;
    let listed = match key.get_type(ORDER) {
        Ok(_) => key.get_multi_string(ORDER)?,
        Err(_) => Vec::new(),
    };
    let others = listed
        .iter()
        .map(String::as_str)
        .filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(NAME));
    key.set_multi_string(ORDER, &Vec::from_iter(first.iter().copied().chain(others)))
}
