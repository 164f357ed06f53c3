//! Drives [`pitchin_fuzz::blocks`].
#![no_main]

libfuzzer_sys::fuzz_target!(init: pitchin_fuzz::sow("blocks"), |bytes: &[u8]| {
    pitchin_fuzz::blocks(bytes);
});
