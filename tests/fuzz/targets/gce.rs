#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lastcall_fuzz::gce(bytes);
});
