//! Drives [`pitchin_fuzz::templates`].
#![no_main]

libfuzzer_sys::fuzz_target!(init: pitchin_fuzz::sow("templates"), |bytes: &[u8]| {
    pitchin_fuzz::templates(bytes);
});
