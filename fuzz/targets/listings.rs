//! Drives [`pitchin_fuzz::listings`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pitchin_fuzz::listings(bytes);
});
