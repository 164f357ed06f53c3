//! Drives [`pitchin_fuzz::tickets`].
#![no_main]

libfuzzer_sys::fuzz_target!(init: pitchin_fuzz::sow("tickets"), |bytes: &[u8]| {
    pitchin_fuzz::tickets(bytes);
});
