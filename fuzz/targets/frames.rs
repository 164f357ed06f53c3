//! Drives [`pitchin_fuzz::frames`].
#![no_main]

libfuzzer_sys::fuzz_target!(init: pitchin_fuzz::sow("frames"), |bytes: &[u8]| {
    pitchin_fuzz::frames(bytes);
});
