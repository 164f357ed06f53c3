//! Drives [`pitchin_fuzz::listings`].
#![no_main]

libfuzzer_sys::fuzz_target!(init: pitchin_fuzz::sow("listings"), |bytes: &[u8]| {
    pitchin_fuzz::listings(bytes);
});
