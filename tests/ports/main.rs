//! The tiers `windows` and `arm64`: the binaries of `scripts/build-cross` against a real API server, under
//! Wine and under user-mode QEMU.

mod arm64;
mod story;
mod windows;
mod wine;

/// A file that `scripts/build-cross` made for this target, in the profile that `LAB_PROFILE` names.
fn built(target: &str, file: &str) -> String {
    let profile = std::env::var("LAB_PROFILE").unwrap_or("debug".into());
    format!(
        "{}/target/cross/{target}/{profile}/{file}",
        env!("CARGO_MANIFEST_DIR")
    )
}
