//! Drives [`pitchin_fuzz::blocks`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pitchin_fuzz::blocks(bytes);
});
