//! The name that the kernel has for this machine.

/// The name with its line ending, or nothing if it cannot be read.
pub fn read() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default()
}
