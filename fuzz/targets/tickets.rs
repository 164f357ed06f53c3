//! Drives [`pitchin_fuzz::tickets`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pitchin_fuzz::tickets(bytes);
});
