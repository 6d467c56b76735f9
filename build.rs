//! Has the linker put the agent's functions side by side in a release build, and pack its relocations.
//! That saves an agent several MiB of resident memory. See docs/performance.md.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=scripts/static");
    let variable = |name| env::var(name).unwrap_or_default();
    // The default linkers take the script. One that is chosen by hand, such as mold, may not.
    if variable("OPT_LEVEL") == "z"
        && variable("TARGET").ends_with("linux-gnu")
        && !variable("CARGO_ENCODED_RUSTFLAGS").contains("fuse-ld")
    {
        let scripts = variable("CARGO_MANIFEST_DIR") + "/scripts/static";
        println!("cargo::rustc-link-arg-bins=-L{scripts}");
        println!("cargo::rustc-link-arg-bins=-T{scripts}/layout.ld");
        let is_native = variable("TARGET") == variable("HOST");
        // A program with packed relocations would crash if it were linked with an older glibc.
        if is_native
            && variable("CARGO_CFG_TARGET_ARCH") == "x86_64"
            && glibc_version() >= Some((2, 36))
        {
            println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        }
    }
}

fn glibc_version() -> Option<(u32, u32)> {
    let output = Command::new("getconf")
        .arg("GNU_LIBC_VERSION")
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
