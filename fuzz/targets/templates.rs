//! Drives [`pitchin_fuzz::templates`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pitchin_fuzz::templates(bytes);
});
