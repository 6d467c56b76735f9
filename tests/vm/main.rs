//! The VM tier: lastcall on a real node, with real systemd, logind, containerd and kubelet.
//! Run it with `scripts/test vm [FILTER]`. A boot is costly, so each test tells a whole story.

mod clouds;
mod cluster_ip;
mod faults;
mod fence;
mod install;
mod old_systemd;
mod plain;
mod power_button;
mod preempt;
mod record;
mod traffic;

/// The one that `scripts/test` chose, which after the package tier is the static one.
fn lastcall() -> std::path::PathBuf {
    let built = std::env::var_os("LAB_BINARY");
    built.map_or(env!("CARGO_BIN_EXE_lastcall").into(), Into::into)
}
