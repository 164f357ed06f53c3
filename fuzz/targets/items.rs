//! Drives [`pitchin_fuzz::items`].
#![no_main]

libfuzzer_sys::fuzz_target!(init: pitchin_fuzz::sow("items"), |bytes: &[u8]| {
    pitchin_fuzz::items(bytes);
});
