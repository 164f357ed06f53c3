//! Drives [`pitchin_fuzz::items`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pitchin_fuzz::items(bytes);
});
