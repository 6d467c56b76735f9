//! Has the linker put the agent's functions side by side in a release build, which saves an agent
//! several MiB of resident memory. See docs/performance.md.

use std::env;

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
    }
}
